#include "processor.h"

#ifdef __x86_64__
#include <cpuid.h>

static int has(unsigned bits, unsigned wanted)
{
    return (bits & wanted) == wanted;
}

int processor_level(void)
{
    enum { AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xE6 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_POPCNT)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, AVX_REGISTERS) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if (!has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
    if (!has(saved, AVX512_REGISTERS) || !has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) return 1;
    if (!has(c, bit_AVX512VNNI)) return 1;
    return has(c, bit_AVX512VPOPCNTDQ) ? 3 : 2;
}
#else
int processor_level(void)
{
    return 0;
}
#endif
