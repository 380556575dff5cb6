#include "peers/shared_library.hpp"

#include <dlfcn.h>

#include "errors.hpp"

namespace lowmm::bench {

SharedLibrary::SharedLibrary(std::initializer_list<std::string> files) {
  std::string first_error;
  for (const std::string& file : files) {
    handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) {
      file_ = file;
      return;
    }
    if (first_error.empty()) first_error = dlerror();
  }
  throw Unsupported(first_error);
}

void* SharedLibrary::address(const char* name, bool required) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr && required) throw Unsupported(file_ + " has no " + name);
  return found;
}

}  // namespace lowmm::bench
