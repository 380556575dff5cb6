#include "peers/cupti.hpp"

#include "errors.hpp"

#ifdef LOWMM_BENCH_CUPTI

#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "peers/shared_library.hpp"

namespace lowmm::bench {
namespace {

constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                            CUPTI_ACTIVITY_KIND_MEMSET};

struct Activity {
  std::string name;
  uint64_t start_ns;
  uint64_t end_ns;
};

// There is one for the process, because CUPTI's callbacks take no argument of ours.
struct Cupti {
  const std::string file = "libcupti.so." + std::to_string(CUDA_VERSION / 1000);
  const SharedLibrary library{file, LOWMM_BENCH_CUPTI "/" + file, "/usr/local/cuda/lib64/" + file,
                              "/usr/local/cuda/extras/CUPTI/lib64/" + file};

#define LOWMM_CUPTI_FUNCTION(name) \
  decltype(cupti##name)* const name = library.get<decltype(cupti##name)>("cupti" #name)
  LOWMM_CUPTI_FUNCTION(ActivityDisable);
  LOWMM_CUPTI_FUNCTION(ActivityEnable);
  LOWMM_CUPTI_FUNCTION(ActivityFlushAll);
  LOWMM_CUPTI_FUNCTION(ActivityGetNextRecord);
  LOWMM_CUPTI_FUNCTION(ActivityRegisterCallbacks);
  LOWMM_CUPTI_FUNCTION(GetResultString);
#undef LOWMM_CUPTI_FUNCTION

  std::mutex mutex;  // buffers may come back on a thread of CUPTI's
  std::vector<Activity> activities;

  static Cupti& get() {
    static auto* const instance = new Cupti;  // never destroyed: CUPTI may call back while the process exits
    return *instance;
  }

  void check(CUptiResult status) const {
    if (status == CUPTI_SUCCESS) return;
    const char* text = "an unknown error";
    GetResultString(status, &text);
    throw Unsupported(std::string("CUPTI reports ") + text);
  }
};

// Later versions of each record only add fields, so an early one reads them all.
Activity read(const CUpti_Activity* record) {
  if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto* copy = reinterpret_cast<const CUpti_ActivityMemcpy*>(record);
    return {"memcpy", copy->start, copy->end};
  }
  if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const auto* fill = reinterpret_cast<const CUpti_ActivityMemset*>(record);
    return {"memset", fill->start, fill->end};
  }
  const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel4*>(record);
  return {kernel->name != nullptr ? kernel->name : "kernel", kernel->start, kernel->end};
}

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *bytes = size_t{1} << 20;
  *buffer = static_cast<uint8_t*>(std::calloc(*bytes, 1));
  *most_records = 0;
}

void take_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t used) {
  Cupti& cupti = Cupti::get();
  const std::scoped_lock lock(cupti.mutex);
  for (CUpti_Activity* record = nullptr;
       cupti.ActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (std::ranges::count(kKinds, record->kind) > 0) cupti.activities.push_back(read(record));
  }
  std::free(buffer);
}

std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

// Recording is off between steps, so that it slows nothing else.
class Recording {
 public:
  Recording() {
    for (const CUpti_ActivityKind kind : kKinds) cupti_.check(cupti_.ActivityEnable(kind));
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    for (const CUpti_ActivityKind kind : kKinds) cupti_.ActivityDisable(kind);
  }

  std::vector<Activity> take() {
    cupti_.check(cupti_.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    const std::scoped_lock lock(cupti_.mutex);
    return std::move(cupti_.activities);
  }

 private:
  Cupti& cupti_ = Cupti::get();
};

}  // namespace

void open_cupti() {
  const Cupti& cupti = Cupti::get();
  cupti.check(cupti.ActivityRegisterCallbacks(lend_buffer, take_buffer));
  const Recording trial;
}

std::vector<Span> device_activity(const std::function<void()>& step) {
  Recording recording;
  recording.take();  // discards the records of a step that failed
  const double started_us = now_us();
  step();
  std::vector<Activity> activities = recording.take();
  std::erase_if(activities,
                [](const Activity& one) { return one.start_ns == 0 || one.end_ns < one.start_ns; });
  std::ranges::sort(activities, {}, &Activity::start_ns);
  std::vector<Span> spans;
  spans.reserve(activities.size());
  for (const Activity& one : activities) {
    spans.push_back({demangled(one.name),
                     started_us + static_cast<double>(one.start_ns - activities[0].start_ns) * 1e-3,
                     static_cast<double>(one.end_ns - one.start_ns) * 1e-3});
  }
  return spans;
}

}  // namespace lowmm::bench

#else

namespace lowmm::bench {

void open_cupti() { throw Unsupported("cupti.h was not found when this program was built"); }

std::vector<Span> device_activity(const std::function<void()>& /*step*/) {
  open_cupti();
  return {};
}

}  // namespace lowmm::bench

#endif
