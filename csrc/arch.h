/* The architecture, from the compiler: a universal binary's slices share their flags. */
#ifndef FM_ARCH_H
#define FM_ARCH_H

#if defined(__x86_64__) || defined(_M_X64)
#define FM_X86_64
#elif defined(__aarch64__) || defined(_M_ARM64)
#define FM_ARM64
#if defined(__linux__) || defined(__APPLE__) /* where dispatch.c can tell if it is there */
#define FM_ASKS_FOR_DOTPROD
#endif
#endif

#endif
