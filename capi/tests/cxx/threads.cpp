// Ordinary C++: containers that cross threads, exceptions, and over-aligned objects.
#include <cstdint>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

struct alignas(256) Entry {
    std::string text;
};

using Index = std::map<int, std::unique_ptr<Entry>>;

static Index build(int seed)
{
    thread_local std::vector<std::string> errors;
    Index index;
    for (int n = 0; n < 20000; n++) {
        try {
            if (n % 100 == seed)
                throw std::runtime_error("skipped " + std::to_string(n));
            index[n * 31 % 5003] = std::make_unique<Entry>(Entry{std::string(n % 300, 'a' + seed)});
        } catch (const std::exception &error) {
            errors.push_back(error.what());
        }
    }
    index[-1] = std::make_unique<Entry>(Entry{errors.back()});
    return index;
}

int main()
{
    std::vector<std::future<Index>> futures;
    for (int seed = 0; seed < 8; seed++)
        futures.push_back(std::async(std::launch::async, build, seed));
    for (auto &future : futures) {
        std::size_t hash = 0, misaligned = 0;
        for (const auto &[key, entry] : future.get()) {
            hash = hash * 31 + std::hash<std::string>()(entry->text) + key;
            misaligned += reinterpret_cast<std::uintptr_t>(entry.get()) % alignof(Entry) != 0;
        }
        std::cout << hash << ' ' << misaligned << '\n';
    }
    try {
        std::cout << std::vector<char>(std::size_t(1) << 60).size() << '\n';
    } catch (const std::bad_alloc &error) {
        std::cout << error.what() << '\n';
    }
}
