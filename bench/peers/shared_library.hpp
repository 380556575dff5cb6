// A library that is opened at run time, so that the program starts without it.
#pragma once

#include <initializer_list>
#include <string>

namespace lowmm::bench {

// It stays loaded, as vendors' libraries leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // Opens the first of the files that loads. Throws Unsupported if none does.
  SharedLibrary(std::initializer_list<std::string> files);

  // Null if the library, with those that it needs, has no such function.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address(name, false));
  }

  // Throws Unsupported instead.
  template <class Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(address(name, true));
  }

 private:
  void* address(const char* name, bool required) const;

  void* handle_ = nullptr;
  std::string file_;
};

}  // namespace lowmm::bench
