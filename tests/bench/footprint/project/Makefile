CXXFLAGS = -O1 -Wall -Werror

words: main.o words.o
	$(CXX) -o $@ $^
