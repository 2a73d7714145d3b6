/* Stands in for HiSilicon's libmpi and libnnie, and objects to whatever would go wrong on a board.
 *
 * Cached memory is kept twice, as the CPU sees it and as the engine does, so a missing flush shows as stale
 * data. Results appear only when a query reports them. The network itself is a callback.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { uint64_t phys, virt; uint32_t size; } Mem;
typedef struct { uint32_t w, h, c; } Whc;
typedef struct {
    uint32_t type, stride;
    uint64_t virt, phys;
    uint32_t num;
    union { Whc whc; struct { uint32_t dim; uint64_t steps; } seq; } shape;
} Blob;
typedef struct { uint32_t type; Whc whc; uint32_t id; char name[32]; } Node;
typedef struct {
    uint32_t type;
    uint16_t sources, results, roi_pools, most_steps;
    uint32_t offset, length;
    Node source[16], result[16];
    uint32_t roi[2];
} Segment;
typedef struct { uint32_t mode, temp, segments; Segment segment[8]; char roi[4][104]; Mem base; } Model;
typedef struct { uint32_t sources, results, segment, core; Mem temp, task; } Control;
typedef struct { uint32_t most; struct { uint64_t size; uint32_t count, remap; char zone[16]; } pool[16]; } Pools;

_Static_assert(sizeof(Mem) == 24 && sizeof(Blob) == 48 && offsetof(Blob, shape) == 32, "the vendor's layout");
_Static_assert(sizeof(Node) == 52 && sizeof(Segment) == 1692 && offsetof(Segment, result) == 852, "likewise");
_Static_assert(sizeof(Model) == 13992 && offsetof(Model, base) == 13968, "likewise");
_Static_assert(sizeof(Control) == 64 && offsetof(Control, task) == 40 && sizeof(Pools) == 520, "likewise");

#define SYS_NOTREADY ((int32_t)0xA0028010u)
#define ILLEGAL_PARAM ((int32_t)0xA0338003u)
#define QUERY_TIMEOUT ((int32_t)0xA0338041u)
#define TASK_BYTES 48
#define MOST_BLOCKS 64

/* What a test sets and reads. */
int camera_running = 1, chip = 12, alignment = 16, timeouts_per_frame = 2, failing_call = -1, last_core = -1;
uint32_t failure;
char calls[1 << 16], objections[1 << 12];
void (*network)(const uint8_t *pixels, int32_t *results);

static struct Block { uint64_t phys; uint32_t size; uint8_t *cpu, *ram, *clean; } blocks[MOST_BLOCKS];
static struct { int handle, timeouts; Model *model; Blob source, result[16]; } frame;
static int call_count, configured, pools_up, system_up, joined, models, registered, handles;

static int object(int condition, const char *complaint)
{
    size_t used = strlen(objections);
    if (condition)
        snprintf(objections + used, sizeof objections - used, "%s\n", complaint);
    return condition;
}

static int32_t enter(const char *function)
{
    size_t used = strlen(calls);
    snprintf(calls + used, sizeof calls - used, "%s ", function);
    return call_count++ == failing_call ? (int32_t)failure : 0;
}

#define ENTER() do { int32_t status = enter(__func__); if (status) return status; } while (0)
#define REQUIRE(condition) do { if (object(!(condition), #condition)) return ILLEGAL_PARAM; } while (0)

static struct Block *find(uint64_t phys, uint64_t virt, uint64_t size)
{
    for (struct Block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if (block->cpu && block->phys == phys && (uintptr_t)block->cpu == virt && size <= block->size)
            return block;
    return NULL;
}

static int is_flushed(const struct Block *block)
{
    return block && (!block->clean || !memcmp(block->cpu, block->clean, block->size));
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
    REQUIRE(joined && !zone && size > 0 && block < blocks + MOST_BLOCKS);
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
    struct Block *block = find(phys, (uintptr_t)virt, size);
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
    struct Block *block = find(phys, (uintptr_t)virt, 0);
    REQUIRE(block);
    object(frame.model != NULL, "memory was freed under a running frame");
    if (block->clean)
        free(block->ram);
    free(block->clean);
    free(block->cpu);
    block->cpu = NULL;
    return enter(__func__);
}

static uint32_t word(const uint8_t *at)
{
    return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

static Node node(const uint8_t *record, uint32_t type)
{
    Node made = {type, {word(record + 4), word(record), word(record + 8)}, 0, ""};
    memcpy(made.name, record + 16, 31);
    return made;
}

#ifdef NEEDS_SECUREC
extern int securec_is_loaded(void);
#else
#define securec_is_loaded() 1
#endif

int32_t HI_MPI_SVP_NNIE_LoadModel(const Mem *file, Model *model)
{
    ENTER();
    struct Block *block = find(file->phys, file->virt, file->size);
    REQUIRE(securec_is_loaded() && is_flushed(block));
    const uint8_t *bytes = block->ram;
    REQUIRE(file->size == word(bytes + 52) + word(bytes + 56) + word(bytes + 180));
    if (bytes[18] * 10 + bytes[19] != chip)
        return ILLEGAL_PARAM;
    *model = (Model){.temp = word(bytes + 12), .segments = bytes[49], .base = *file};
    Segment *segment = model->segment;
    *segment = (Segment){.type = bytes[192], .sources = bytes[193], .results = bytes[194]};
    segment->source[0] = node(bytes + 208, bytes[208 + 14] == 3 ? 2 : bytes[208 + 14]);
    for (int index = 0; index < segment->results; index++)
        segment->result[index] = node(bytes + 208 + 64 * (segment->sources + index), 0);
    models++;
    return 0;
}

int32_t HI_MPI_SVP_NNIE_UnloadModel(Model *model)
{
    REQUIRE(models > 0 && find(model->base.phys, model->base.virt, model->base.size));
    models--;
    return enter(__func__);
}

int32_t HI_MPI_SVP_NNIE_GetTskBufSize(uint32_t batch, uint32_t boxes, Model *model, uint32_t *sizes, uint32_t count)
{
    ENTER();
    REQUIRE(batch == 1 && boxes == 0 && count == model->segments);
    sizes[0] = TASK_BYTES;
    return 0;
}

#ifndef BEFORE_AUGUST_2018
int32_t HI_MPI_SVP_NNIE_AddTskBuf(const Mem *task)
{
    ENTER();
    REQUIRE(find(task->phys, task->virt, TASK_BYTES));
    registered++;
    return 0;
}

int32_t HI_MPI_SVP_NNIE_RemoveTskBuf(const Mem *task)
{
    REQUIRE(registered > 0 && find(task->phys, task->virt, TASK_BYTES));
    registered--;
    return enter(__func__);
}
#endif

static struct Block *block_of(const Blob *blob)
{
    return find(blob->phys, blob->virt, (uint64_t)blob->stride * blob->shape.whc.h * blob->shape.whc.c);
}

static int suits(const Blob *blob, const Node *wanted, uint32_t item_size)
{
    return blob->type == wanted->type && blob->num == 1 && !memcmp(&blob->shape.whc, &wanted->whc, sizeof(Whc))
        && blob->stride % alignment == 0 && blob->stride >= wanted->whc.w * item_size && is_flushed(block_of(blob));
}

int32_t HI_MPI_SVP_NNIE_Forward(
    int32_t *handle, const Blob *source, Model *model, const Blob *result, const Control *control, int32_t instant)
{
    ENTER();
    const Segment *segment = model->segment;
    REQUIRE(!frame.model && models > 0 && instant == 1);
    REQUIRE(control->sources == 1 && control->results == segment->results && control->segment == 0);
    REQUIRE(is_flushed(find(control->temp.phys, control->temp.virt, model->temp)));
    REQUIRE(control->temp.size >= model->temp && control->task.size >= TASK_BYTES);
    struct Block *task = find(control->task.phys, control->task.virt, TASK_BYTES);
    REQUIRE(is_flushed(task) && suits(source, segment->source, 1));
    for (int index = 0; index < segment->results; index++) {
        REQUIRE(suits(&result[index], &segment->result[index], 4));
        frame.result[index] = result[index];
    }
    task->cpu[0]++; /* the task needs a flush before its next use */
    last_core = (int)control->core;
    frame.source = *source;
    frame.model = model;
    frame.timeouts = 0;
    frame.handle = *handle = handles++;
    return 0;
}

/* Moves a blob's rows between the engine's memory and a buffer without padding, and returns that buffer's end. */
static uint8_t *move_rows(const Blob *blob, uint8_t *packed, size_t item_size, int to_blob)
{
    const Whc shape = blob->shape.whc;
    for (size_t row = 0; row < (size_t)shape.h * shape.c; row++, packed += shape.w * item_size) {
        uint8_t *padded = block_of(blob)->ram + row * blob->stride;
        if (to_blob)
            memcpy(memset(padded, 0x7F, blob->stride), packed, shape.w * item_size);
        else
            memcpy(packed, padded, shape.w * item_size);
    }
    return packed;
}

static void compute(const Model *model)
{
    size_t total = 0;
    for (int index = 0; index < model->segment->results; index++)
        total += block_of(&frame.result[index])->size;
    uint8_t *pixels = malloc(block_of(&frame.source)->size), *results = calloc(total, 1), *next = results;
    move_rows(&frame.source, pixels, 1, 0);
    if (network)
        network(pixels, (int32_t *)results);
    for (int index = 0; index < model->segment->results; index++)
        next = move_rows(&frame.result[index], next, 4, 1);
    free(pixels);
    free(results);
}

int32_t HI_MPI_SVP_NNIE_Query(uint32_t core, int32_t handle, int32_t *finished, int32_t block)
{
    Model *model = frame.model;
    REQUIRE(model && handle == frame.handle && (int)core == last_core && block == 1);
    frame.model = NULL;
    *finished = 0;
    ENTER();
    if (frame.timeouts++ < timeouts_per_frame) {
        frame.model = model;
        return QUERY_TIMEOUT;
    }
    compute(model);
    *finished = 1;
    return 0;
}
