// Prints how often each word occurs in its input.

#include <iostream>
#include <iterator>
#include <map>
#include <string>

std::map<std::string, int> count_words(const std::string &text);

int main()
{
    for (const auto &[word, count] : count_words({std::istreambuf_iterator<char>(std::cin), {}}))
        std::cout << word << ' ' << count << '\n';
}
