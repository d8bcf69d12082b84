// Defines the function by which the library calls a kernel on the host. It goes after the user's source, in C or C++.
//
// The arguments lie 16 bytes apart. C++ finds their types from the kernel's own, and C is told them by the spec.
// Whatever the kernel does to the rounding mode, or to the flushing of subnormal numbers, ends with the call.
#include <fenv.h>

#ifdef __cplusplus
#define AUTOTUNE_LINKAGE extern "C"
#define AUTOTUNE_CALL(autotune_kernel, autotune_arguments) autotune_call(autotune_kernel, autotune_slots)
#else
#pragma GCC diagnostic error "-Wint-conversion"
#pragma GCC diagnostic error "-Wfloat-conversion"
#define AUTOTUNE_LINKAGE
#define AUTOTUNE_CALL(autotune_kernel, autotune_arguments) autotune_kernel autotune_arguments
#define AUTOTUNE_SLOT(autotune_type, autotune_place) (*(autotune_type const*)(autotune_slots + 16 * autotune_place))
#endif

#define AUTOTUNE_ENTRY(autotune_name, autotune_kernel, autotune_arguments) \
    AUTOTUNE_LINKAGE void autotune_name(const char* autotune_slots) {      \
        fenv_t autotune_before;                                            \
        fegetenv(&autotune_before);                                        \
        AUTOTUNE_CALL(autotune_kernel, autotune_arguments);                \
        fesetenv(&autotune_before);                                        \
    }
