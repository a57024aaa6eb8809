CFLAGS = -O2 -Wall -Werror -fPIC

main: main.o libfirst.a libsecond.so
	$(CC) -o $@ main.o -L. -lfirst -lsecond -Wl,-rpath,'$$ORIGIN'

libfirst.a: part1.o part2.o part3.o
	$(AR) rcs $@ $^

libsecond.so: part4.o part5.o part6.o
	$(CC) -shared -o $@ $^
