/* Prints what a library that it links returns. */
#include <stdio.h>

int run(void);

int main(void) {
    printf("%d\n", run());
}
