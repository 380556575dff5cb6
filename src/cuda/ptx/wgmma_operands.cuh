// The operand lists of wgmma for each width N. An asm statement takes only literal text, so each
// list is spelled out, as the one before it plus eight more sums. S(i) is the operand of sum i.
#pragma once

// clang-format off
#define LOWMM_FOUR_SUMS(S, i) S(i), S((i) + 1), S((i) + 2), S((i) + 3)
#define LOWMM_EIGHT_SUMS(S, i) LOWMM_FOUR_SUMS(S, i), LOWMM_FOUR_SUMS(S, (i) + 4)

#define LOWMM_SUMS_8(S) LOWMM_FOUR_SUMS(S, 0)
#define LOWMM_SUMS_16(S) LOWMM_EIGHT_SUMS(S, 0)
#define LOWMM_SUMS_32(S) LOWMM_SUMS_16(S), LOWMM_EIGHT_SUMS(S, 8)
#define LOWMM_SUMS_48(S) LOWMM_SUMS_32(S), LOWMM_EIGHT_SUMS(S, 16)
#define LOWMM_SUMS_64(S) LOWMM_SUMS_48(S), LOWMM_EIGHT_SUMS(S, 24)
#define LOWMM_SUMS_80(S) LOWMM_SUMS_64(S), LOWMM_EIGHT_SUMS(S, 32)
#define LOWMM_SUMS_96(S) LOWMM_SUMS_80(S), LOWMM_EIGHT_SUMS(S, 40)
#define LOWMM_SUMS_112(S) LOWMM_SUMS_96(S), LOWMM_EIGHT_SUMS(S, 48)
#define LOWMM_SUMS_128(S) LOWMM_SUMS_112(S), LOWMM_EIGHT_SUMS(S, 56)
#define LOWMM_SUMS_144(S) LOWMM_SUMS_128(S), LOWMM_EIGHT_SUMS(S, 64)
#define LOWMM_SUMS_160(S) LOWMM_SUMS_144(S), LOWMM_EIGHT_SUMS(S, 72)
#define LOWMM_SUMS_176(S) LOWMM_SUMS_160(S), LOWMM_EIGHT_SUMS(S, 80)
#define LOWMM_SUMS_192(S) LOWMM_SUMS_176(S), LOWMM_EIGHT_SUMS(S, 88)
#define LOWMM_SUMS_208(S) LOWMM_SUMS_192(S), LOWMM_EIGHT_SUMS(S, 96)
#define LOWMM_SUMS_224(S) LOWMM_SUMS_208(S), LOWMM_EIGHT_SUMS(S, 104)
#define LOWMM_SUMS_240(S) LOWMM_SUMS_224(S), LOWMM_EIGHT_SUMS(S, 112)
#define LOWMM_SUMS_256(S) LOWMM_SUMS_240(S), LOWMM_EIGHT_SUMS(S, 120)

#define LOWMM_SUM_NAMES_8 "%0, %1, %2, %3"
#define LOWMM_SUM_NAMES_16 LOWMM_SUM_NAMES_8 ", %4, %5, %6, %7"
#define LOWMM_SUM_NAMES_32 LOWMM_SUM_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define LOWMM_SUM_NAMES_48 LOWMM_SUM_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define LOWMM_SUM_NAMES_64 LOWMM_SUM_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define LOWMM_SUM_NAMES_80 LOWMM_SUM_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define LOWMM_SUM_NAMES_96 LOWMM_SUM_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define LOWMM_SUM_NAMES_112 LOWMM_SUM_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define LOWMM_SUM_NAMES_128 LOWMM_SUM_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define LOWMM_SUM_NAMES_144 LOWMM_SUM_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define LOWMM_SUM_NAMES_160 LOWMM_SUM_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define LOWMM_SUM_NAMES_176 LOWMM_SUM_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define LOWMM_SUM_NAMES_192 LOWMM_SUM_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define LOWMM_SUM_NAMES_208 LOWMM_SUM_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define LOWMM_SUM_NAMES_224 LOWMM_SUM_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define LOWMM_SUM_NAMES_240 LOWMM_SUM_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define LOWMM_SUM_NAMES_256 LOWMM_SUM_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

// X(N, the names of the six inputs that follow the sums)
#define LOWMM_FOR_EACH_WGMMA_WIDTH(X) \
  X(8, "%4", "%5", "%6", "%7", "%8", "%9") \
  X(16, "%8", "%9", "%10", "%11", "%12", "%13") \
  X(32, "%16", "%17", "%18", "%19", "%20", "%21") \
  X(48, "%24", "%25", "%26", "%27", "%28", "%29") \
  X(64, "%32", "%33", "%34", "%35", "%36", "%37") \
  X(80, "%40", "%41", "%42", "%43", "%44", "%45") \
  X(96, "%48", "%49", "%50", "%51", "%52", "%53") \
  X(112, "%56", "%57", "%58", "%59", "%60", "%61") \
  X(128, "%64", "%65", "%66", "%67", "%68", "%69") \
  X(144, "%72", "%73", "%74", "%75", "%76", "%77") \
  X(160, "%80", "%81", "%82", "%83", "%84", "%85") \
  X(176, "%88", "%89", "%90", "%91", "%92", "%93") \
  X(192, "%96", "%97", "%98", "%99", "%100", "%101") \
  X(208, "%104", "%105", "%106", "%107", "%108", "%109") \
  X(224, "%112", "%113", "%114", "%115", "%116", "%117") \
  X(240, "%120", "%121", "%122", "%123", "%124", "%125") \
  X(256, "%128", "%129", "%130", "%131", "%132", "%133")
// clang-format on
