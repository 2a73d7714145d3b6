/* libmpi: the media system and its memory. */
#include "board_double.h"

/* What a test sets and reads. */
int camera_running, chip, alignment, timeouts_per_frame, failing_call, last_core;
uint32_t failure;
char calls[1 << 16], objections[1 << 12];
void (*network)(const uint8_t *pixels, int32_t *results);

int models, registered;
struct Frame frame;
static struct Block blocks[MOST_BLOCKS];
static int call_count, configured, pools_up, system_up, joined;

/* A process can hold only one libmpi, so each test starts the same board afresh. */
__attribute__((constructor)) void reboot(void)
{
    camera_running = 1, chip = 12, alignment = 16, timeouts_per_frame = 2, failing_call = last_core = -1;
    models = registered = call_count = configured = pools_up = system_up = joined = 0;
    calls[0] = objections[0] = 0;
    network = NULL;
    frame.model = NULL;
    memset(blocks, 0, sizeof blocks);
}

int object(int condition, const char *complaint)
{
    size_t used = strlen(objections);
    if (condition)
        snprintf(objections + used, sizeof objections - used, "%s\n", complaint);
    return condition;
}

int32_t enter(const char *function)
{
    size_t used = strlen(calls);
    snprintf(calls + used, sizeof calls - used, "%s ", function);
    return call_count++ == failing_call ? (int32_t)failure : 0;
}

struct Block *find_block(uint64_t phys, uint64_t virt, uint64_t size)
{
    for (struct Block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if (block->cpu && block->phys == phys && (uintptr_t)block->cpu == virt && size <= block->size)
            return block;
    return NULL;
}

int held(void)
{
    int count = pools_up + system_up + models + registered;
    for (int index = 0; index < MOST_BLOCKS; index++)
        count += blocks[index].cpu != NULL;
    return count;
}

int32_t HI_MPI_VB_SetConfig(const Pools *pools)
{
    ENTER();
    REQUIRE(!camera_running && !pools_up);
    REQUIRE(pools->most == 2 && pools->pool[1].size > 0 && pools->pool[1].count == 1);
    configured = 1;
    return 0;
}

int32_t HI_MPI_VB_Init(void)
{
    ENTER();
    REQUIRE(configured && !pools_up);
    pools_up = 1;
    return 0;
}

int32_t HI_MPI_SYS_Init(void)
{
    ENTER();
    if (!camera_running && !pools_up)
        return SYS_NOTREADY;
    system_up = !camera_running;
    joined = 1;
    return 0;
}

/* A release that is made to fail still counts, as the caller can do no more than ask. */
int32_t HI_MPI_SYS_Exit(void)
{
    REQUIRE(!camera_running && system_up && held() == 2);
    system_up = joined = 0;
    return enter(__func__);
}

int32_t HI_MPI_VB_Exit(void)
{
    REQUIRE(!camera_running && pools_up && !system_up);
    pools_up = 0;
    return enter(__func__);
}

static int32_t allocate(uint64_t *phys, void **virt, const char *zone, uint32_t size, int cached)
{
    struct Block *block = blocks;
    while (block < blocks + MOST_BLOCKS && block->cpu)
        block++;
    REQUIRE(securec_is_loaded() && joined && !zone && size > 0 && block < blocks + MOST_BLOCKS);
    block->phys = *phys = (uint64_t)(block - blocks + 1) << 32; /* shows an address that is cut to 32 bits */
    block->size = size;
    block->cpu = *virt = memset(malloc(size), 0x5A, size);
    block->ram = cached ? memset(malloc(size), 0x5A, size) : block->cpu;
    block->clean = cached ? memset(malloc(size), 0x5A, size) : NULL;
    return 0;
}

int32_t HI_MPI_SYS_MmzAlloc(uint64_t *phys, void **virt, const char *label, const char *zone, uint32_t size)
{
    ENTER();
    return allocate(phys, virt, zone, size, 0);
}

int32_t HI_MPI_SYS_MmzAlloc_Cached(uint64_t *phys, void **virt, const char *label, const char *zone, uint32_t size)
{
    ENTER();
    return allocate(phys, virt, zone, size, 1);
}

int32_t HI_MPI_SYS_MmzFlushCache(uint64_t phys, void *virt, uint32_t size)
{
    ENTER();
    struct Block *block = find_block(phys, (uintptr_t)virt, size);
    REQUIRE(block && block->clean);
    for (uint32_t at = 0; at < size; at++) {
        if (block->cpu[at] != block->clean[at])
            block->ram[at] = block->cpu[at];
        block->cpu[at] = block->clean[at] = block->ram[at];
    }
    return 0;
}

int32_t HI_MPI_SYS_MmzFree(uint64_t phys, void *virt)
{
    struct Block *block = find_block(phys, (uintptr_t)virt, 0);
    REQUIRE(block);
    object(frame.model != NULL, "memory was freed under a running frame");
    if (block->clean)
        free(block->ram);
    free(block->clean);
    free(block->cpu);
    block->cpu = NULL;
    return enter(__func__);
}
