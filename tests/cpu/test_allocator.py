"""The CPU's caching allocator."""

from cpu_runs import CPU, output_of, pooled

from paddle_dist import _core


def test_live_tensors_never_share_memory(rng):
    live = {}
    for number in range(600):
        live[rng.integers(30)] = number, _core.full([int(2 ** rng.uniform(4, 18))], number, "int32", CPU)
        if number % 100 == 99:
            _core.empty_cache(CPU)
            assert all((x.numpy() == value).all() for value, x in live.values())


@pooled
def test_changing_shapes_neither_fault_nor_grow_the_cache():
    code = """
        rng = np.random.default_rng(0)
        def faults_in(steps):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(steps):
                live = [paddle.ones([int(size)]) for size in rng.integers(5_000, 500_000, 8)]
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        faults_in(200)
        stats = _core.memory_stats(-1)
        print(faults_in(200), stats["peak_reserved"] / stats["peak_allocated"])
    """
    faults, overhead = map(float, output_of(code))
    assert faults < 2000  # Fresh pages would take 400,000.
    assert overhead < 1.5


@pooled
def test_memory_goes_back_to_the_system_on_request_and_after_a_peak():
    code = """
        def resident_mib():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
        start = resident_mib()
        big, pin = paddle.ones([50_000_000]), paddle.ones([10_000])
        del big
        print(resident_mib() - start)
        _core.empty_cache(-1)
        print(resident_mib() - start)
        paddle.ones([50_000_000])
        for _ in range(2):
            time.sleep(2.05)
            paddle.ones([10_000])
        print(resident_mib() - start)
    """
    cached, emptied, later = map(int, output_of(code))
    assert cached > 180
    assert max(emptied, later) < 30


def test_running_out_of_memory_is_an_error_and_not_the_end():
    code = """
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (400 << 20),) * 2)
        try:
            paddle.ones([200_000_000])
        except MemoryError as error:
            print("800000000 bytes" in str(error), float(paddle.ones([1_000_000]).sum()))
    """
    assert output_of(code, OMP_NUM_THREADS="1") == ["True", "1000000.0"]
