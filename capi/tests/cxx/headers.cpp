// The headers give C linkage to the functions, and to a C++ program's _heapdef.
#include <tenure.h>

#include <cstdint>

_heap_attr _heapdef = {0, 0, 0, 0, 0, 0, HPLOC_ANY};

int main()
{
    void *block = hpalloc(HPDEFAULT, 100);
    bool is_low = block && reinterpret_cast<std::uintptr_t>(block) < (1u << 31);
    tenure_handle *handle = tenure_handle_create(block, hpfree);
    return is_low && tenure_handle_release(handle) == 0 ? 0 : 1;
}
