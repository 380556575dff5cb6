// The operand lists of wgmma for each width N. An asm statement takes only literal text, so each list is
// spelled out, as the one before it plus four more accumulators. S(i) is the operand of the i-th.
#pragma once

// clang-format off
#define LOWMM_FOUR_ACC(S, i) S(i), S((i) + 1), S((i) + 2), S((i) + 3)

#define LOWMM_ACC_8(S) LOWMM_FOUR_ACC(S, 0)
#define LOWMM_ACC_16(S) LOWMM_ACC_8(S), LOWMM_FOUR_ACC(S, 4)
#define LOWMM_ACC_24(S) LOWMM_ACC_16(S), LOWMM_FOUR_ACC(S, 8)
#define LOWMM_ACC_32(S) LOWMM_ACC_24(S), LOWMM_FOUR_ACC(S, 12)
#define LOWMM_ACC_40(S) LOWMM_ACC_32(S), LOWMM_FOUR_ACC(S, 16)
#define LOWMM_ACC_48(S) LOWMM_ACC_40(S), LOWMM_FOUR_ACC(S, 20)
#define LOWMM_ACC_56(S) LOWMM_ACC_48(S), LOWMM_FOUR_ACC(S, 24)
#define LOWMM_ACC_64(S) LOWMM_ACC_56(S), LOWMM_FOUR_ACC(S, 28)
#define LOWMM_ACC_72(S) LOWMM_ACC_64(S), LOWMM_FOUR_ACC(S, 32)
#define LOWMM_ACC_80(S) LOWMM_ACC_72(S), LOWMM_FOUR_ACC(S, 36)
#define LOWMM_ACC_88(S) LOWMM_ACC_80(S), LOWMM_FOUR_ACC(S, 40)
#define LOWMM_ACC_96(S) LOWMM_ACC_88(S), LOWMM_FOUR_ACC(S, 44)
#define LOWMM_ACC_104(S) LOWMM_ACC_96(S), LOWMM_FOUR_ACC(S, 48)
#define LOWMM_ACC_112(S) LOWMM_ACC_104(S), LOWMM_FOUR_ACC(S, 52)
#define LOWMM_ACC_120(S) LOWMM_ACC_112(S), LOWMM_FOUR_ACC(S, 56)
#define LOWMM_ACC_128(S) LOWMM_ACC_120(S), LOWMM_FOUR_ACC(S, 60)
#define LOWMM_ACC_136(S) LOWMM_ACC_128(S), LOWMM_FOUR_ACC(S, 64)
#define LOWMM_ACC_144(S) LOWMM_ACC_136(S), LOWMM_FOUR_ACC(S, 68)
#define LOWMM_ACC_152(S) LOWMM_ACC_144(S), LOWMM_FOUR_ACC(S, 72)
#define LOWMM_ACC_160(S) LOWMM_ACC_152(S), LOWMM_FOUR_ACC(S, 76)
#define LOWMM_ACC_168(S) LOWMM_ACC_160(S), LOWMM_FOUR_ACC(S, 80)
#define LOWMM_ACC_176(S) LOWMM_ACC_168(S), LOWMM_FOUR_ACC(S, 84)
#define LOWMM_ACC_184(S) LOWMM_ACC_176(S), LOWMM_FOUR_ACC(S, 88)
#define LOWMM_ACC_192(S) LOWMM_ACC_184(S), LOWMM_FOUR_ACC(S, 92)
#define LOWMM_ACC_200(S) LOWMM_ACC_192(S), LOWMM_FOUR_ACC(S, 96)
#define LOWMM_ACC_208(S) LOWMM_ACC_200(S), LOWMM_FOUR_ACC(S, 100)
#define LOWMM_ACC_216(S) LOWMM_ACC_208(S), LOWMM_FOUR_ACC(S, 104)
#define LOWMM_ACC_224(S) LOWMM_ACC_216(S), LOWMM_FOUR_ACC(S, 108)
#define LOWMM_ACC_232(S) LOWMM_ACC_224(S), LOWMM_FOUR_ACC(S, 112)
#define LOWMM_ACC_240(S) LOWMM_ACC_232(S), LOWMM_FOUR_ACC(S, 116)
#define LOWMM_ACC_248(S) LOWMM_ACC_240(S), LOWMM_FOUR_ACC(S, 120)
#define LOWMM_ACC_256(S) LOWMM_ACC_248(S), LOWMM_FOUR_ACC(S, 124)

#define LOWMM_ACC_NAMES_8 "%0, %1, %2, %3"
#define LOWMM_ACC_NAMES_16 LOWMM_ACC_NAMES_8 ", %4, %5, %6, %7"
#define LOWMM_ACC_NAMES_24 LOWMM_ACC_NAMES_16 ", %8, %9, %10, %11"
#define LOWMM_ACC_NAMES_32 LOWMM_ACC_NAMES_24 ", %12, %13, %14, %15"
#define LOWMM_ACC_NAMES_40 LOWMM_ACC_NAMES_32 ", %16, %17, %18, %19"
#define LOWMM_ACC_NAMES_48 LOWMM_ACC_NAMES_40 ", %20, %21, %22, %23"
#define LOWMM_ACC_NAMES_56 LOWMM_ACC_NAMES_48 ", %24, %25, %26, %27"
#define LOWMM_ACC_NAMES_64 LOWMM_ACC_NAMES_56 ", %28, %29, %30, %31"
#define LOWMM_ACC_NAMES_72 LOWMM_ACC_NAMES_64 ", %32, %33, %34, %35"
#define LOWMM_ACC_NAMES_80 LOWMM_ACC_NAMES_72 ", %36, %37, %38, %39"
#define LOWMM_ACC_NAMES_88 LOWMM_ACC_NAMES_80 ", %40, %41, %42, %43"
#define LOWMM_ACC_NAMES_96 LOWMM_ACC_NAMES_88 ", %44, %45, %46, %47"
#define LOWMM_ACC_NAMES_104 LOWMM_ACC_NAMES_96 ", %48, %49, %50, %51"
#define LOWMM_ACC_NAMES_112 LOWMM_ACC_NAMES_104 ", %52, %53, %54, %55"
#define LOWMM_ACC_NAMES_120 LOWMM_ACC_NAMES_112 ", %56, %57, %58, %59"
#define LOWMM_ACC_NAMES_128 LOWMM_ACC_NAMES_120 ", %60, %61, %62, %63"
#define LOWMM_ACC_NAMES_136 LOWMM_ACC_NAMES_128 ", %64, %65, %66, %67"
#define LOWMM_ACC_NAMES_144 LOWMM_ACC_NAMES_136 ", %68, %69, %70, %71"
#define LOWMM_ACC_NAMES_152 LOWMM_ACC_NAMES_144 ", %72, %73, %74, %75"
#define LOWMM_ACC_NAMES_160 LOWMM_ACC_NAMES_152 ", %76, %77, %78, %79"
#define LOWMM_ACC_NAMES_168 LOWMM_ACC_NAMES_160 ", %80, %81, %82, %83"
#define LOWMM_ACC_NAMES_176 LOWMM_ACC_NAMES_168 ", %84, %85, %86, %87"
#define LOWMM_ACC_NAMES_184 LOWMM_ACC_NAMES_176 ", %88, %89, %90, %91"
#define LOWMM_ACC_NAMES_192 LOWMM_ACC_NAMES_184 ", %92, %93, %94, %95"
#define LOWMM_ACC_NAMES_200 LOWMM_ACC_NAMES_192 ", %96, %97, %98, %99"
#define LOWMM_ACC_NAMES_208 LOWMM_ACC_NAMES_200 ", %100, %101, %102, %103"
#define LOWMM_ACC_NAMES_216 LOWMM_ACC_NAMES_208 ", %104, %105, %106, %107"
#define LOWMM_ACC_NAMES_224 LOWMM_ACC_NAMES_216 ", %108, %109, %110, %111"
#define LOWMM_ACC_NAMES_232 LOWMM_ACC_NAMES_224 ", %112, %113, %114, %115"
#define LOWMM_ACC_NAMES_240 LOWMM_ACC_NAMES_232 ", %116, %117, %118, %119"
#define LOWMM_ACC_NAMES_248 LOWMM_ACC_NAMES_240 ", %120, %121, %122, %123"
#define LOWMM_ACC_NAMES_256 LOWMM_ACC_NAMES_248 ", %124, %125, %126, %127"

// X(N, the names of the six inputs that follow the accumulators)
#define LOWMM_FOR_EACH_WGMMA_WIDTH(X) \
  X(8, "%4", "%5", "%6", "%7", "%8", "%9") \
  X(16, "%8", "%9", "%10", "%11", "%12", "%13") \
  X(24, "%12", "%13", "%14", "%15", "%16", "%17") \
  X(32, "%16", "%17", "%18", "%19", "%20", "%21") \
  X(40, "%20", "%21", "%22", "%23", "%24", "%25") \
  X(48, "%24", "%25", "%26", "%27", "%28", "%29") \
  X(56, "%28", "%29", "%30", "%31", "%32", "%33") \
  X(64, "%32", "%33", "%34", "%35", "%36", "%37") \
  X(72, "%36", "%37", "%38", "%39", "%40", "%41") \
  X(80, "%40", "%41", "%42", "%43", "%44", "%45") \
  X(88, "%44", "%45", "%46", "%47", "%48", "%49") \
  X(96, "%48", "%49", "%50", "%51", "%52", "%53") \
  X(104, "%52", "%53", "%54", "%55", "%56", "%57") \
  X(112, "%56", "%57", "%58", "%59", "%60", "%61") \
  X(120, "%60", "%61", "%62", "%63", "%64", "%65") \
  X(128, "%64", "%65", "%66", "%67", "%68", "%69") \
  X(136, "%68", "%69", "%70", "%71", "%72", "%73") \
  X(144, "%72", "%73", "%74", "%75", "%76", "%77") \
  X(152, "%76", "%77", "%78", "%79", "%80", "%81") \
  X(160, "%80", "%81", "%82", "%83", "%84", "%85") \
  X(168, "%84", "%85", "%86", "%87", "%88", "%89") \
  X(176, "%88", "%89", "%90", "%91", "%92", "%93") \
  X(184, "%92", "%93", "%94", "%95", "%96", "%97") \
  X(192, "%96", "%97", "%98", "%99", "%100", "%101") \
  X(200, "%100", "%101", "%102", "%103", "%104", "%105") \
  X(208, "%104", "%105", "%106", "%107", "%108", "%109") \
  X(216, "%108", "%109", "%110", "%111", "%112", "%113") \
  X(224, "%112", "%113", "%114", "%115", "%116", "%117") \
  X(232, "%116", "%117", "%118", "%119", "%120", "%121") \
  X(240, "%120", "%121", "%122", "%123", "%124", "%125") \
  X(248, "%124", "%125", "%126", "%127", "%128", "%129") \
  X(256, "%128", "%129", "%130", "%131", "%132", "%133")
// clang-format on
