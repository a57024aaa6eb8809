#include <stdio.h>

int part1(void), part2(void), part3(void), part4(void), part5(void), part6(void);

int main(void) {
    printf("%d %d\n", part1() + part2() + part3(), part4() + part5() + part6());
    return 0;
}
