// The kernels that were compiled into the emulator, held against those in the program's own fatbin.
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

#include "emulator.h"

namespace emulator {
namespace {

std::map<std::string, Kernel>& kernels() {
    static std::map<std::string, Kernel> all;
    return all;
}

std::string read_compiled(const std::string& name) {
    std::stringstream content;
    content << std::ifstream(option("COMPILED") + "/" + name, std::ios::binary).rdbuf();
    return content.str();
}

template <class T> T field(const char* start, size_t offset) {
    T value;
    memcpy(&value, start + offset, sizeof value);
    return value;
}

// Machine code serves later GPUs of its own generation, and PTX all later ones.
bool serves(const std::string& fatbin, unsigned capability) {
    for (size_t at = field<uint16_t>(fatbin.data(), 6); at < fatbin.size();) {
        const char* entry = fatbin.data() + at;
        bool is_ptx = field<uint16_t>(entry, 0) == 1;
        unsigned target = field<uint32_t>(entry, 28);
        if (target <= capability && (is_ptx || target / 10 == capability / 10)) return true;
        at += field<uint32_t>(entry, 4) + field<uint64_t>(entry, 8);
    }
    return false;
}

void read_manifest() {
    std::stringstream lines(read_compiled("manifest.tsv"));
    for (std::string line; std::getline(lines, line);) {
        std::stringstream fields(line);
        std::string name;
        fields >> name;
        auto found = kernels().find(name);
        if (found != kernels().end()) fields >> found->second.argument_bytes >> found->second.most_threads;
    }
}

}  // namespace

void add_kernel(const char* name, void (*thread)(const void*), const void* probed, size_t bytes) {
    auto words = static_cast<const uint64_t*>(probed);
    kernels()[name] = Kernel{name, thread, {words, words + bytes / 8}};
}

Result load_module(const void* image, unsigned capability) {
    auto start = static_cast<const char*>(image);
    if (reinterpret_cast<uintptr_t>(image) % 8 != 0 || field<uint32_t>(start, 0) != 0xba55ed50) {
        return refuse(INVALID_IMAGE, "the module is not an aligned fatbin");
    }
    std::string fatbin(start, field<uint16_t>(start, 6) + field<uint64_t>(start, 8));
    if (fatbin != read_compiled("cuda12.fatbin") && fatbin != read_compiled("cuda13.fatbin")) {
        return refuse(INVALID_IMAGE, "the program's kernels are not this checkout's; build it again");
    }
    if (!serves(fatbin, capability)) return NO_BINARY_FOR_GPU;
    read_manifest();
    return SUCCESS;
}

Kernel* find_kernel(const std::string& name) {
    auto found = kernels().find(name);
    return found != kernels().end() && found->second.most_threads > 0 ? &found->second : nullptr;
}

bool is_kernel(const Kernel* kernel) {
    for (auto& entry : kernels()) {
        if (&entry.second == kernel) return true;
    }
    return false;
}

}  // namespace emulator
