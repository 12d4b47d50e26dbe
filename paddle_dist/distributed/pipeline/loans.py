"""Parameters that one stage of a split model holds and another uses, as a tied head uses the embedding."""

from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.distributed.pipeline.flight import take_grad
from paddle_dist.distributed.pipeline.post import Parcel, Post
from paddle_dist.tensor import Tensor


class Loans:
    """The loans of one step. Inside `with`, a borrowed parameter shows its values, so recompute finds them too."""

    def __init__(self, post: Post, homes: Sequence[tuple[Tensor, int]]) -> None:
        self._post, self._homes = post, homes
        self._numbers = {id(parameter): number for number, (parameter, _) in enumerate(homes)}
        self._lent: dict[tuple[int, int], Tensor] = {}  # The copies, by number and borrowing stage.
        self._borrowed: dict[int, Tensor] = {}
        self._blanks: list[tuple[Tensor, Tensor, bool]] = []
        for parameter, segment in homes:
            _core.place(parameter, segment)

    @property
    def owed(self) -> bool:
        """Whether repay() will add gradients on this stage."""
        return any(not copy.stop_gradient for copy in self._lent.values())

    @property
    def owing(self) -> bool:
        """Whether repay() will send gradients."""
        return any(not leaf.stop_gradient for leaf in self._borrowed.values())

    def is_parameter(self, x: Tensor) -> bool:
        return id(x) in self._numbers

    def use(self, parameter: Tensor, segment: int, running: bool) -> None:
        post, number = self._post, self._numbers[id(parameter)]
        home, user = self._home(number), segment % post.stages
        if post.stage == home != user and (number, user) not in self._lent:
            copy = self._lent[number, user] = parameter.clone()
            post.send(user, ("parameter", number), Parcel(b"", [copy]))
        elif running and home != user and number not in self._borrowed:
            self._borrowed[number] = post.receive(home, ("parameter", number)).tensors[0]
            self._show(number)

    def repay(self) -> None:
        """Call it when all backward passes are done."""
        post = self._post
        for number, leaf in self._borrowed.items():
            if not leaf.stop_gradient:
                post.send(self._home(number), ("gradient of parameter", number), Parcel.of(take_grad(leaf)))
        roots = [
            (copy, grad)
            for (number, user), copy in self._lent.items()
            if not copy.stop_gradient
            and (grad := post.receive(user, ("gradient of parameter", number)).value()) is not None
        ]
        self._lent = {}
        if roots:
            _core.backward([copy for copy, _ in roots], [grad for _, grad in roots], False)

    def _home(self, number: int) -> int:
        return self._homes[number][1] % self._post.stages

    def _show(self, number: int) -> None:
        parameter = self._homes[number][0]
        self._blanks.append((parameter, parameter.detach(), parameter.stop_gradient))
        _core.rebind(parameter, self._borrowed[number])

    def __enter__(self) -> None:
        for number in self._borrowed:
            self._show(number)

    def __exit__(self, *error: object) -> None:
        while self._blanks:
            parameter, blank, stop_gradient = self._blanks.pop()
            _core.rebind(parameter, blank)
            parameter.stop_gradient = stop_gradient
