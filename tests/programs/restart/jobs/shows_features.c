// Once restarted, prints which of AVX2, XSAVE and XSAVEC glibc has chosen to use, as 0 or 1 each.
#include "../stage.h"

#if __has_include(<sys/platform/x86.h>)
#include <sys/platform/x86.h>

int main(void) {
    be_restarted();
    printf("%d %d %d\n", !!CPU_FEATURE_ACTIVE(AVX2), !!CPU_FEATURE_ACTIVE(XSAVE), !!CPU_FEATURE_ACTIVE(XSAVEC));
    return 0;
}
#else
int main(void) { return lacks("glibc 2.33"); }
#endif
