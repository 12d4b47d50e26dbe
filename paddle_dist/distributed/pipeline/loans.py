"""Parameters that one stage of a split model holds and another uses, as a tied head uses the embedding."""

from collections.abc import Sequence

from paddle_dist import _core
from paddle_dist.distributed.pipeline.post import Parcel, Post
from paddle_dist.nn.layout import stepped
from paddle_dist.tensor import Tensor

# By parameter and borrowing stage: the tensor that was last lent or received, and the lender's count of writes to it.
Earlier = dict[tuple[int, int], tuple[Tensor, object]]


class Loans:
    """The loans of one step. Inside `with`, a borrowed parameter shows its values, so recompute finds them too.

    Values that have not changed since an `earlier` loan, as in generation, are not sent again.
    """

    def __init__(self, post: Post, homes: Sequence[tuple[Tensor, int]], earlier: Earlier) -> None:
        self._post, self._homes, self._earlier = post, homes, earlier
        self._numbers = {id(parameter): number for number, (parameter, _) in enumerate(homes)}
        self._lent: dict[tuple[int, int], bool] = {}  # By number and borrowing stage: whether a gradient is due.
        self._borrowed: dict[int, Tensor] = {}
        self._blanks: list[tuple[Tensor, Tensor, bool]] = []
        for parameter, segment in homes:
            _core.place(parameter, segment)

    @property
    def owed(self) -> bool:
        """Whether repay() will add gradients on this stage."""
        return any(self._lent.values())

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
            self._lend(parameter, number, user)
        elif running and home != user and number not in self._borrowed:
            values, stop_gradient = post.receive(home, ("parameter", number)).value()
            if values is not None:
                self._earlier[number, user] = values, None
            self._borrowed[number] = leaf = self._earlier[number, user][0].detach()
            leaf.stop_gradient = stop_gradient
            self._show(number)

    def _lend(self, parameter: Tensor, number: int, user: int) -> None:
        # Holding the tensor keeps its address from being used again. A sharded parameter never gets other memory.
        address = 0 if parameter._shape_only or _core.has_refiller(parameter) else _core.data_ptr(parameter)
        state = address, parameter.inplace_version, stepped(parameter).inplace_version
        changed = self._earlier.get((number, user), (None, None))[1] != state
        self._earlier[number, user] = parameter.detach(), state
        self._lent[number, user] = trained = _core.is_grad_enabled() and not parameter.stop_gradient
        values = None if not changed else parameter.detach() if address else parameter.detach().clone()
        self._post.send(user, ("parameter", number), Parcel.of((values, not trained)))

    def repay(self) -> None:
        """Call it when all backward passes are done."""
        post = self._post
        for number, leaf in self._borrowed.items():
            if not leaf.stop_gradient:
                post.send(self._home(number), ("gradient of parameter", number), Parcel.of(leaf._precise_grad))
        parameters, grads = [], []
        for (number, user), trained in self._lent.items():
            if trained and (grad := post.receive(user, ("gradient of parameter", number)).value()) is not None:
                parameters.append(self._homes[number][0])
                grads.append(grad)
        if grads:
            _core.backward(parameters, grads, False)

    def _home(self, number: int) -> int:
        return self._homes[number][1] % self._post.stages

    def _show(self, number: int) -> None:
        parameter = self._homes[number][0]
        self._blanks.append((parameter, parameter.detach(), parameter.stop_gradient))
        _core.rebind(parameter, self._borrowed[number])

    def __enter__(self) -> None:
        for number in self._borrowed:
            self._show(number)

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._earlier.clear()
        while self._blanks:
            parameter, blank, stop_gradient = self._blanks.pop()
            _core.rebind(parameter, blank)
            parameter.stop_gradient = stop_gradient
