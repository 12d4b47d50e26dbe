// libnvrtc.so.13, which compiles a kernel with the host's compiler for the simulated driver to run. The real NVRTC
// (REAL_NVRTC) must also accept it, for each architecture in SIMULATOR_ARCHS.
#include <dlfcn.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen(REAL_NVRTC, RTLD_LAZY), #name))

struct _nvrtcProgram {
  std::string source, log, image;
  std::vector<const char*> headers, names;
};

namespace {

namespace fs = std::filesystem;

bool real_nvrtc_accepts(nvrtcProgram program, std::vector<const char*> options, const std::string& arch) {
  const std::string target = "--gpu-architecture=" + arch;
  options[0] = target.c_str();
  nvrtcProgram real;
  REAL(nvrtcCreateProgram)(&real, program->source.c_str(), "kernel.cu", program->names.size(), program->headers.data(),
                           program->names.data());
  const nvrtcResult result = REAL(nvrtcCompileProgram)(real, options.size(), options.data());
  size_t size;
  REAL(nvrtcGetProgramLogSize)(real, &size);
  program->log.resize(size);
  REAL(nvrtcGetProgramLog)(real, program->log.data());
  REAL(nvrtcDestroyProgram)(&real);
  return result == NVRTC_SUCCESS;
}

// A misaligned access traps, as it does on a GPU.
pid_t start_host_compiler(std::vector<const char*> command) {
  command.insert(command.begin(), {"c++", "-std=c++20", "-fPIC", "-pipe", "-w", "-fwrapv", "-fno-exceptions",
                                   "-fno-gnu-unique", "-fno-asynchronous-unwind-tables", "-fsanitize=alignment",
                                   "-fsanitize-undefined-trap-on-error", "-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS"});
  command.push_back(nullptr);
  const std::string path = std::string("PATH=") + getenv("PATH");
  const char* environment[] = {path.c_str(), nullptr};
  pid_t child = 0;
  posix_spawnp(&child, "c++", nullptr, nullptr, const_cast<char**>(command.data()), const_cast<char**>(environment));
  return child;
}

// Returns a header of these #include lines. They take longer to compile than a kernel does, so it is precompiled.
std::string shared_header(nvrtcProgram program, const std::string& includes) {
  std::ostringstream key;
  key << std::ifstream(BUILTINS).rdbuf() << includes;
  const std::string text = key.str();
  for (const char* header : program->headers) key << header;
  const fs::path folder = fs::path(HEADERS) / std::to_string(std::hash<std::string>()(key.str()));
  const std::string header = folder / "shared.h", draft = folder / "draft", compiled = header + ".gch";
  fs::create_directories(folder);
  const int lock = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  flock(lock, LOCK_EX);
  if (!fs::exists(compiled)) {
    for (size_t i = 0; i < program->names.size(); ++i) {
      fs::create_directories((folder / program->names[i]).parent_path());
      std::ofstream(folder / program->names[i]) << program->headers[i];
    }
    std::ofstream(header) << text;
    waitpid(start_host_compiler({"-I", folder.c_str(), "-xc++-header", header.c_str(), "-o", draft.c_str()}), nullptr,
            0);
    rename(draft.c_str(), compiled.c_str());
  }
  close(lock);
  return header;
}

// The host's compiler runs beside the real NVRTC.
pid_t start_building(nvrtcProgram program, const fs::path& folder) {
  const size_t body = program->source.find("namespace ");
  const std::string header = shared_header(program, program->source.substr(0, body));
  const std::string source = folder / "kernel.cpp", out = folder / "kernel.so";
  std::ofstream(source) << program->source.substr(body) << "extern \"C\" void simulated_entry(void* p) {"
                        << "pd::cuda::Kernel::run(*static_cast<pd::cuda::Kernel::Params*>(p)); }"
                        << "extern \"C\" const size_t simulated_params_size = sizeof(pd::cuda::Kernel::Params);";
  return start_host_compiler(
      {"-shared", "-nostdlib", "-Wl,-Bsymbolic", "-include", header.c_str(), source.c_str(), "-o", out.c_str()});
}

}  // namespace

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::string name = fs::temp_directory_path() / "simulated-kernel-XXXXXX";
  const fs::path folder = mkdtemp(name.data());
  const pid_t compiler = start_building(program, folder);
  bool accepted = true;
  std::istringstream archs(getenv("SIMULATOR_ARCHS"));
  for (std::string arch; accepted && archs >> arch;)
    accepted = real_nvrtc_accepts(program, {options, options + count}, arch);
  waitpid(compiler, nullptr, 0);

  std::ostringstream library;
  library << std::ifstream(folder / "kernel.so").rdbuf();
  const size_t size = library.str().size();
  program->image = std::string(reinterpret_cast<const char*>(&size), sizeof size) + library.str();
  fs::remove_all(folder);
  return accepted && size > 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram{source, "", "", {headers, headers + count}, {names, names + count}};
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return *size = program->log.size(), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return program->log.copy(log, -1), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return *size = program->image.size(), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) { return program->image.copy(image, -1), NVRTC_SUCCESS; }

// No real NVRTC has this version, which keeps the two apart in the cache of kernels.
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 99, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* archs) { return *archs = 90, NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult) { return "refused by the simulator"; }
