/* SPDX-License-Identifier: Apache-2.0 */
/* Which processors get tuned kernels. Define HC_MLP_PORTABLE to use plain C everywhere. */
#ifndef HC_MLP_TARGET_H
#define HC_MLP_TARGET_H

#if defined(__GNUC__) && defined(__ELF__) && defined(__ARMEL__) && defined(__ARM_ARCH_PROFILE) &&                      \
    !defined(HC_MLP_PORTABLE)
#if __ARM_ARCH_PROFILE == 'M'
#define HC_MLP_M0 1 /* Every Cortex-M runs the M0's code. */
#if __ARM_ARCH_ISA_THUMB == 2
#define HC_MLP_M3 1
#ifdef __ARM_FEATURE_DSP
#define HC_MLP_M4 1
#endif
#endif
#endif
#endif

/* Weak, so that folders compiled apart link together and keep one copy. A kernel that is INCLUDED is defined in a
 * header, so that it costs nothing where a tuned one takes its place. */
#ifdef __GNUC__
#define HC_MLP_SHARED __attribute__((weak))
#define HC_MLP_INCLUDED __attribute__((weak))
#else
#define HC_MLP_SHARED
#define HC_MLP_INCLUDED static inline
#endif

/* Hints that keep the plain C as fast at -Os as at -O2. Other compilers decide for themselves. */
#ifdef __GNUC__
#define HC_MLP_INLINE static inline __attribute__((always_inline))
#define HC_MLP_APART static __attribute__((noinline))
#else
#define HC_MLP_INLINE static inline
#define HC_MLP_APART static
#endif

#endif
