#include "plan/rewrite_choices.hpp"

#include <algorithm>
#include <optional>

#include "plan/hopper_support.hpp"
#include "plan/rewrite_layout.hpp"

namespace lowmm::planning {
namespace {

// The error of rounded operands falls as the root of K, while the limit for an FP32 accumulator grows with K.
// From these on, that limit is 12 standard deviations of the error.
constexpr int64_t kLeastKToRoundToFp16 = 1024;
constexpr int64_t kLeastKToRoundToBf16 = 4096;
constexpr int64_t kLeastKToRoundOneOperand = 768;  // to FP16, where the other is exact
constexpr int64_t kLeastKToSplit = 64;             // into a high and a low BF16 part
// Groups of K may be short, so the whole K must cover the worst error of split operands, which is 2^-15.
constexpr int64_t kLeastKToSplitInGroups = 256;
// FP16 is the more accurate, but its row scales take another pass. Up to this M or N, that costs too much.
constexpr int64_t kMostThinRows = 512;

bool is_16bit(const Format& format) { return core::element_bits(format.element) == 16; }
bool is_mx(const Format& format) { return format.narrow_scale == DType::e8m0; }

class Chooser {
 public:
  Chooser(BackendId backend, const GemmTraits& traits)
      : traits_(traits),
        a_(traits.a.format),
        w_(traits.w.format),
        hopper_(backend == BackendId::hopper),
        divides_k_(traits.groups && !traits.groups_divide_m()),
        thin_(std::min(traits.expected().m, traits.n) <= kMostThinRows) {}

  std::vector<RewriteChoice> choose() {
    const RewriteChoice codes = as_codes();
    const bool readable = hopper_ && !hopper_routes(traits_).empty();
    // Few tokens read the weights once, and groups convert only their tokens.
    keeps_weights_ = readable && (traits_.m <= kSmallM || traits_.groups);
    add(codes);
    if (!divides_k_ && traits_.w.transposed && is_16bit(w_)) add({codes.a, {}});
    if (divides_k_ && is_16bit(a_) && w_ == a_)
      add({across(traits_.a, a_.element), across(traits_.w, a_.element)});
    tuned_ = hopper_ && !hopper_routes(rewritten(traits_, codes)).empty();
    if (!may_widen()) return choices_;

    const bool wide = a_.element == DType::f32 || w_.element == DType::f32;
    if (!wide && (add_16bit(DType::bf16, codes.w) || add_16bit(DType::f16, codes.w) || tuned_))
      return choices_;
    if (!wide) add_split();
    if (wide || !divides_k_) add({as_values(traits_.a, DType::f32), as_values(traits_.w, DType::f32)});
    return choices_;
  }

  // Unless it is exact, the thin kernel rounds both operands to TF32, which has the precision of FP16.
  std::optional<ThinChoice> choose_thin(bool swap_ab) {
    tuned_ = hopper_ && !hopper_routes(rewritten(traits_, as_codes())).empty();
    if (sums_integers(traits_) || keeps_block_scales()) return {};
    const OperandTraits& few = swap_ab ? traits_.w : traits_.a;
    const Format& many = swap_ab ? a_ : w_;
    const bool many_exact = is_16bit(many) || is_exact(many, DType::bf16);
    const bool few_exact = is_16bit(few.format) || is_exact(few.format, DType::bf16);
    const bool rounds_weights = swap_ab ? a_.element == DType::bf16 : is_16bit(a_);
    const bool wide = a_.element == DType::f32 || w_.element == DType::f32;
    const bool narrow = !wide && (rounds_weights || (few_exact && (many_exact || may_round(DType::f16))) ||
                                  may_round(DType::bf16));
    const DType type = !narrow ? DType::f32 : is_16bit(few.format) ? few.format.element : DType::bf16;
    Rewrite how = as_values(few, type);
    if (few.packed && how.kind == Rewrite::keep) how = values_of(few, type);
    if (divides_k_ && !is_one(how)) return {};
    return ThinChoice{swap_ab ? RewriteChoice{{}, how} : RewriteChoice{how, {}},
                      !narrow && (wide || !may_round(DType::f16))};
  }

 private:
  // Hopper's own conversions of FP4 and MX pairs keep scales that no 16-bit value could.
  bool keeps_block_scales() const {
    return tuned_ && a_.element == w_.element && a_.narrow_scale != DType::none && traits_.k % 16 == 0;
  }

  bool may_widen() const {
    if (sums_integers(traits_) || keeps_block_scales()) return false;
    return !tuned_ || !a_.scaled || w_.narrow_scale != DType::none;
  }

  RewriteChoice as_codes() const {
    return {as_codes(traits_.a, /*packs=*/false), as_codes(traits_.w, /*packs=*/true)};
  }

  static Rewrite as_codes(const OperandTraits& operand, bool packs) {
    if (packs && operand.repacked_atom_bytes > 0) return {Rewrite::pack, false, operand.shared};
    return operand.tma || operand.packed ? Rewrite{} : Rewrite{Rewrite::copy, false, operand.shared};
  }

  static Rewrite as_values(const OperandTraits& operand, DType type) {
    return operand.format.element == type ? as_codes(operand, /*packs=*/false) : values_of(operand, type);
  }

  static Rewrite values_of(const OperandTraits& operand, DType type) {
    const Rewrite::Kind f16 = keeps_outer_scale(operand.format) || operand.format.element == DType::f16
                                  ? Rewrite::fp16
                                  : Rewrite::fp16_rows;
    return {type == DType::bf16  ? Rewrite::bf16
            : type == DType::f16 ? f16
                                 : Rewrite::fp32,
            false, operand.shared};
  }

  // The same, MN-major, as groups of K want it.
  static Rewrite across(const OperandTraits& operand, DType type) {
    if (operand.format.element == type && operand.transposed) return {};
    const bool copies = operand.format.element == type && !operand.packed;
    return {copies                ? Rewrite::copy
            : type == DType::bf16 ? Rewrite::bf16
                                  : Rewrite::fp16,
            true, operand.shared};
  }

  static bool is_exact(const Format& format, DType type) {
    return format.element == type || keeps_outer_scale(format) || is_mx(format) ||
           (format.element == DType::bf16 && type == DType::f16);
  }

  // A pair whose own kernel is exact stays so.
  bool may_round(DType type) const {
    const bool fp8_sums = core::is_fp8(a_.element) && (core::is_fp8(w_.element) || w_.element == DType::i4 ||
                                                       (w_.element == DType::e2m1 && is_mx(w_)));
    if (tuned_ || divides_k_ || !a_.scaled) return false;
    if (type == DType::f16) {
      const bool one_exact = is_exact(a_, type) || is_exact(w_, type);
      return fp8_sums || traits_.k >= (one_exact ? kLeastKToRoundOneOperand : kLeastKToRoundToFp16);
    }
    return thin_ && w_.element != DType::f16 &&
           traits_.k >= (fp8_sums ? kLeastKToRoundToFp16 : kLeastKToRoundToBf16);
  }

  // Adds the tokens in that type under the weights' codes, and under their values. False without the latter.
  bool add_16bit(DType type, const Rewrite& weight_codes) {
    // Weights may take the precision and the range of 16-bit tokens.
    const bool native = a_.element == type && w_.scaled;
    const bool exact = is_exact(a_, type) && is_exact(w_, type);
    if (divides_k_) {
      // A scale for a whole row would let one group's values cost another its bits.
      const auto fits = [&](const Format& format) {
        return format.element == type || keeps_outer_scale(format);
      };
      if (!native && !(exact && (type == DType::bf16 || (fits(a_) && fits(w_))))) return false;
      add({across(traits_.a, type), across(traits_.w, type)});
      return true;
    }
    const Rewrite tokens = as_values(traits_.a, type);
    const bool in_range = type == DType::bf16 || keeps_outer_scale(w_);
    if ((w_.scaled || w_.element == type) && (native || (in_range && (exact || may_round(type)))))
      add({tokens, weight_codes});
    if (!native && !exact && !may_round(type)) return false;
    Rewrite weights = as_values(traits_.w, type);
    if (native && weights.kind == Rewrite::fp16_rows) weights.kind = Rewrite::fp16;
    add({tokens, weights});
    if (w_.element == type && traits_.w.transposed) add({tokens, {}});
    return true;
  }

  // The terms are high x high, and for each operand that BF16 does not hold, its low part x the other's high.
  void add_split() {
    if (traits_.expected().k < kLeastKToSplit || (divides_k_ && traits_.k < kLeastKToSplitInGroups)) return;
    RewriteChoice choice{{Rewrite::bf16, divides_k_, traits_.a.shared},
                         {Rewrite::bf16, divides_k_, traits_.w.shared}};
    uint8_t terms = 1;
    if (!is_exact(a_, DType::bf16)) choice.a.low_term = terms++;
    if (!is_exact(w_, DType::bf16)) choice.w.low_term = terms++;
    choice.a.terms = choice.w.terms = terms;
    add(choice);
  }

  // The groups of K share their elements.
  bool is_one(const Rewrite& how) const {
    return how.kind == Rewrite::keep || how.shared || traits_.batch == 1;
  }

  void add(const RewriteChoice& choice) {
    if (choice == RewriteChoice{} || std::ranges::count(choices_, choice) > 0) return;
    if (keeps_weights_ && (divides_k_ || choice.w.kind != Rewrite::keep)) return;
    if (traits_.fusion.gathers && choice.a.kind != Rewrite::keep) return;
    if (!divides_k_ || (is_one(choice.a) && is_one(choice.w))) choices_.push_back(choice);
  }

  const GemmTraits& traits_;
  const Format& a_;
  const Format& w_;
  bool hopper_;
  bool divides_k_;
  bool thin_;
  bool keeps_weights_ = false;
  bool tuned_ = false;  // a Hopper kernel takes the pair's codes
  std::vector<RewriteChoice> choices_;
};

}  // namespace

GemmTraits rewritten(GemmTraits traits, const RewriteChoice& choice) {
  traits.a = rewritten(traits.a, choice.a);
  traits.w = rewritten(traits.w, choice.w);
  traits.k *= choice.a.terms;
  if (traits.groups && divides_k(traits) && choice.a.terms > 1) {
    traits.groups->expected_size *= choice.a.terms;
    traits.groups->constant = false;
  }
  if (choice.transposes_out) traits.tma_store = traits.out_type != DType::f32 && traits.n % 8 == 0;
  return traits;
}

std::vector<RewriteChoice> rewrite_choices(BackendId backend, const GemmTraits& traits) {
  std::vector<RewriteChoice> choices = Chooser(backend, traits).choose();
  // Rows that belong to no group are not written.
  if (!traits.out_transposed || traits.groups || traits.fusion.has_epilogue()) return choices;
  const size_t count = choices.size();
  for (size_t i = 0; i < count; ++i) choices.push_back({choices[i].a, choices[i].w, true});
  choices.push_back({{}, {}, true});
  return choices;
}

std::optional<ThinChoice> thin_choice(BackendId backend, const GemmTraits& traits, bool swap_ab) {
  return Chooser(backend, traits).choose_thin(swap_ab);
}

}  // namespace lowmm::planning
