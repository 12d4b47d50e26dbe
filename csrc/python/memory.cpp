// Values going in and out, and the devices that hold them. paddle_dist/_core.pyi describes these.
#include "core/gpu.h"
#include "graph/graph.h"
#include "ops/finite.h"
#include "ops/layout.h"
#include "ops/mirrors.h"
#include "ops/order.h"
#include "ops/segment.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/values.h"

namespace pd::python {
namespace {

using namespace py::literals;

// The result is new, and is filled at once, so a recording need not run first.
Tensor from_host(const py::object& array, std::optional<DType> dtype, Device device) {
  const Array source = from_dlpack(array.attr("__dlpack__")("max_version"_a = py::make_tuple(1, 0)).ptr());
  const Array out = Array::empty(source.shape, dtype.value_or(source.dtype), device);
  copy_array(dense(source, out.dtype), out);
  return Tensor(out);
}

Tensor prefetch(const Tensor& x, Device device) {
  if (x->backend().is_gpu()) fail(ValueError, "prefetch: the tensor must be on the CPU");
  settle("prefetch", *x);
  const Array source = dense(*x), out = Array::empty(source.shape, source.dtype, device);
  if (out.numel() > 0) {
    const Unlocked unlocked;
    device.backend->prefetch(source.data(), out);
  }
  return Tensor(out);
}

void refill(const std::vector<Tensor>& targets, const std::vector<Tensor>& sources) {
  if (targets.size() != sources.size()) fail(ValueError, "refill: it needs a source for each target");
  for (size_t i = 0; i < targets.size(); ++i) {
    const Array &target = *targets[i], &source = *sources[i];
    if (source.shape != target.shape) fail(ValueError, "refill: ", source.shape, " does not fit ", target.shape);
    settle("refill", source);
    target.storage->fill();
    before_write(*target.storage);
    if (target.numel() > 0) copy_array(source, target);
  }
}

void synchronize(Device device) {
  run_recorded();
  const Unlocked unlocked;
  device.backend->synchronize();
}

uintptr_t address_of(const Tensor& x, void (*prepare)(Storage&)) {
  restore_order(x);
  settle("data_ptr", *x);
  prepare(*x->storage);
  return reinterpret_cast<uintptr_t>(x->data());
}

void bind_exchange(Module& m) {
  m.def("data_ptr", [](const Tensor& x) { return address_of(x, before_write); });
  m.def("exposed_data_ptr", [](const Tensor& x) { return address_of(x, expose); });
  m.def("release_storage", [](const Tensor& x) {
    if (x->storage->shared) fail(ValueError, "release_storage: the memory is shared with another library");
    host_call("release_storage", [storage = x->storage] { storage->release(); }, {}, {});
  });
  m.def("fill_storage", [](const Tensor& x) {
    x->storage->shape_only = false;
    host_call("fill_storage", [storage = x->storage] { storage->fill(); }, {}, {});
  });
  m.def("set_refiller", [](const std::vector<Tensor>& tensors, i64 tag, const py::function& call) {
    const auto refiller = std::make_shared<Refiller>(tag, callback<std::vector<i64>>(call));
    for (const Tensor& x : tensors) x->storage->refiller = refiller;
  });
  m.def("drop_refiller", [](const Tensor& x) { x->storage->refiller = nullptr; });
  m.def("has_refiller", [](const Tensor& x) { return bool(x->storage->refiller); });
  m.def("refill", refill);
  m.def("count_write", [](const Tensor& x) { ++x->storage->version; });
  m.def("from_host", from_host);
  m.def("prefetch", prefetch);
  m.def("await_prefetch", [](Device device) { device.backend->await_prefetch(); });
  m.def("read", [](const Tensor& x, uintptr_t address) { read(x, reinterpret_cast<void*>(address)); });
  m.def("read_into", [](const Tensor& x, const py::object& array) { read_into(x, array.ptr()); });
  m.def("item", [](const Tensor& x) { return py::reinterpret_steal<py::object>(item(x)); });
  m.def("tolist", [](const Tensor& x) { return py::reinterpret_steal<py::object>(to_list(x)); });
  m.def("from_plain", [](const py::object& data, std::optional<DType> dtype, DType float_dtype, Device device) {
    return from_plain(data.ptr(), dtype, float_dtype, device);
  });
  m.def("register_count", [](const py::object& type) { count_class = type.inc_ref().ptr(); });
  m.def("to_dlpack", [](const Tensor& x, bool versioned, std::optional<uintptr_t> stream) {
    if (x->storage->refiller)
      fail(ValueError,
           "to_dlpack: a sharded parameter's memory comes and goes, so it cannot be lent; clone() it first");
    require_unplaced("to_dlpack", x);
    restore_order(x);
    settle("to_dlpack", *x);
    expose(*x->storage);
    if (stream) x->backend().order_before(reinterpret_cast<void*>(*stream));
    return py::reinterpret_steal<py::object>(to_dlpack(*x, versioned));
  });
  m.def("from_dlpack", [](const py::object& capsule) { return Tensor(from_dlpack(capsule.ptr())); });
}

void bind_devices(Module& m) {
  m.def("gpu_count", gpu_count);
  m.def("cuda_info", [] {
    const CudaInfo info = cuda_info();
    return py::dict("cuda"_a = info.cuda, "cudnn"_a = info.cudnn, "archs"_a = info.archs);
  });
  m.def("cpu_threads", cpu_threads);
  m.def("set_cpu_threads", set_cpu_threads);
  m.def("set_deterministic", [](bool enabled) { return std::exchange(deterministic(), enabled); });
  m.def("set_check_finite", [](bool enabled) { checks_finite = enabled; });
  m.def("gpu_properties", [](int index) {
    const GpuProperties found = gpu_properties(index);
    return py::make_tuple(found.name, found.major, found.minor, found.total_memory, found.multiprocessors);
  });
  m.def("stream", [](Device device) { return reinterpret_cast<uintptr_t>(device.backend->stream()); });
  m.def("synchronize", synchronize);
  m.def("memory_stats", [](Device device) {
    const MemoryStats stats = device.backend->memory_stats();
    return py::dict("allocated"_a = stats.allocated, "peak_allocated"_a = stats.peak_allocated,
                    "reserved"_a = stats.reserved, "peak_reserved"_a = stats.peak_reserved);
  });
  m.def("reset_peak_memory", [](Device device) { device.backend->reset_peak_memory(); });
  m.def("empty_cache", [](Device device) { device.backend->empty_cache(); });
}

void bind_events(py::module_& m) {
  py::class_<GpuEvent>(m, "GpuEvent")
      .def(py::init([](Device device, uintptr_t stream, bool timed) {
        run_recorded();
        return GpuEvent(device, reinterpret_cast<void*>(stream), timed);
      }))
      .def("reached", &GpuEvent::reached)
      .def("wait",
           [](const GpuEvent& event) {
             const Unlocked unlocked;
             event.wait();
           })
      .def("hold_back",
           [](const GpuEvent& event, uintptr_t stream) { event.hold_back(reinterpret_cast<void*>(stream)); })
      .def("milliseconds_until", &GpuEvent::milliseconds_until);
}

}  // namespace

void bind_memory(Module& module) {
  bind_exchange(module);
  bind_devices(module);
  bind_events(module);
}

}  // namespace pd::python
