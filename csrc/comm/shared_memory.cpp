#include "comm/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <system_error>

namespace pd::comm {

// One writer and one reader. Positions count bytes and never wrap; the frames follow this struct.
struct Ring {
  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> freed;
  std::atomic<bool> writer_blocked;

  std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }
};

namespace {

struct alignas(128) Front {
  uint64_t token;
  Bell bell;
};

constexpr size_t kFramesInRing = 8;

size_t space_for(size_t payload) { return kHeaderSpace + (payload + kHeaderSpace - 1) / kHeaderSpace * kHeaderSpace; }

void check(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

struct flock whole_file() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

// The path comes from a process that may be in another container, where it means another file. So see that it is a
// mailbox before opening it.
int open_mailbox(const std::string& path) {
  char target[64] = {};
  check(readlink(path.c_str(), target, sizeof target - 1) > 0, "readlink");
  errno = ENOENT;
  check(std::string_view(target).find("paddle_dist") != std::string_view::npos, "open");
  return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace

uint32_t Bell::listen() {
  sleepers_.fetch_add(1);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return rings_.load();
}

void Bell::sleep(uint32_t heard, std::chrono::nanoseconds limit) {
  timespec span{.tv_sec = limit.count() / 1'000'000'000, .tv_nsec = limit.count() % 1'000'000'000};
  syscall(SYS_futex, &rings_, FUTEX_WAIT, heard, &span, nullptr, 0);
  cancel();
}

void Bell::ring() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (sleepers_.load() == 0) return;
  rings_.fetch_add(1);
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

Mailbox::Mailbox(int file, int slots, size_t chunk)
    : file_(file),
      ring_bytes_(kFramesInRing * space_for(chunk)),
      bytes_(sizeof(Front) + slots * (sizeof(Ring) + ring_bytes_)) {
  check(file >= 0, "opening shared memory");
}

Mailbox::Mailbox(int slots, size_t chunk, uint64_t token)
    : Mailbox(memfd_create("paddle_dist", MFD_CLOEXEC), slots, chunk) {
  check(ftruncate(file_, bytes_) == 0, "ftruncate");
  // The kernel drops this lock when the process ends, however it ends, and forked children do not inherit it.
  auto lock = whole_file();
  check(fcntl(file_, F_SETLK, &lock) == 0, "fcntl");
  map();
  new (memory_) Front{token, {}};
}

Mailbox::Mailbox(const std::string& path, int slots, size_t chunk, uint64_t token)
    : Mailbox(open_mailbox(path), slots, chunk) {
  uint64_t found = 0;
  errno = ENOENT;
  check(pread(file_, &found, sizeof found, 0) == sizeof found && found == token && owner_alive(), "open");
  map();
}

Mailbox::~Mailbox() {
  if (memory_) munmap(memory_, bytes_);
  close(file_);
}

void Mailbox::map() {
  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  check(memory != MAP_FAILED, "mmap");
  memory_ = static_cast<std::byte*>(memory);
}

std::string Mailbox::path() const { return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file_); }

bool Mailbox::owner_alive() const {
  auto lock = whole_file();
  return fcntl(file_, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

Bell& Mailbox::bell() const { return reinterpret_cast<Front*>(memory_)->bell; }

Ring& Mailbox::ring(int slot) const {
  return *reinterpret_cast<Ring*>(memory_ + sizeof(Front) + slot * (sizeof(Ring) + ring_bytes_));
}

SharedMemory::SharedMemory(int rank, int first, std::shared_ptr<Mailbox> own,
                           const std::map<int, std::shared_ptr<Mailbox>>& others)
    : own_(std::move(own)) {
  for (const auto& [other, mailbox] : others)
    neighbours_[other] = {mailbox, &own_->ring(other - first), &mailbox->ring(rank - first)};
}

bool SharedMemory::send(int rank, const Header& header, const void* payload) {
  Neighbour& to = neighbours_.at(rank);
  const size_t capacity = own_->ring_bytes(), space = space_for(header.size);
  size_t offset = to.written % capacity;
  const size_t padding = offset + space > capacity ? capacity - offset : 0;
  const uint64_t end = to.written + padding + space;
  if (end - to.seen_freed > capacity) {
    // Raised before the look, so that a reader that frees room after the look sees it, and rings.
    if (!to.blocked) to.out->writer_blocked.store(to.blocked = true);
    to.seen_freed = to.out->freed.load();
    if (end - to.seen_freed > capacity) return false;
    to.out->writer_blocked.store(to.blocked = false, std::memory_order_relaxed);
  }
  if (padding) {
    new (to.out->bytes() + offset) Header{FrameKind::Padding};
    offset = 0;
  }
  new (to.out->bytes() + offset) Header(header);
  if (header.size) std::memcpy(to.out->bytes() + offset + kHeaderSpace, payload, header.size);
  to.out->written.store(to.written = end, std::memory_order_release);
  to.has_news = true;
  return true;
}

void SharedMemory::receive(std::vector<FramePtr>& frames) {
  const size_t capacity = own_->ring_bytes();
  for (auto& [rank, from] : neighbours_) {
    for (const uint64_t end = from.in->written.load(std::memory_order_acquire); from.read < end;) {
      const size_t offset = from.read % capacity;
      const std::byte* place = from.in->bytes() + offset;
      const auto& header = *reinterpret_cast<const Header*>(place);
      if (header.kind == FrameKind::Padding) {
        from.read += capacity - offset;
        continue;
      }
      frames.push_back(std::make_shared<Frame>(Frame{rank, header, place + kHeaderSpace}));
      from.lent.emplace_back(from.read, frames.back());
      from.read += space_for(header.size);
    }
  }
}

void SharedMemory::flush() {
  for (auto& [rank, other] : neighbours_) {
    // Frames are used where they lie. One that is not wanted yet moves out before it can hold up those behind it,
    // which may belong to the very call that it is waiting for.
    for (; !other.lent.empty(); other.lent.pop_front()) {
      auto& [position, frame] = other.lent.front();
      if (frame.use_count() == 1) continue;
      if (other.read - position <= own_->ring_bytes() * 5 / 8) break;
      frame->own();
    }
    const uint64_t freed = other.lent.empty() ? other.read : other.lent.front().first;
    if (freed != other.freed) {
      other.in->freed.store(other.freed = freed);
      other.has_news |= other.in->writer_blocked.load();
    }
    if (other.has_news) other.mailbox->bell().ring();
    other.has_news = false;
  }
}

}  // namespace pd::comm
