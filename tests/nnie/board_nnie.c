/* libnnie: models and frames. */
#include "board_double.h"

static int handles;

static int is_flushed(const struct Block *block)
{
    return block && (!block->clean || !memcmp(block->cpu, block->clean, block->size));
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

int32_t HI_MPI_SVP_NNIE_LoadModel(const Mem *file, Model *model)
{
    ENTER();
    struct Block *block = find_block(file->phys, file->virt, file->size);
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
    REQUIRE(models > 0 && find_block(model->base.phys, model->base.virt, model->base.size));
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
    REQUIRE(find_block(task->phys, task->virt, TASK_BYTES));
    registered++;
    return 0;
}

int32_t HI_MPI_SVP_NNIE_RemoveTskBuf(const Mem *task)
{
    REQUIRE(registered > 0 && find_block(task->phys, task->virt, TASK_BYTES));
    registered--;
    return enter(__func__);
}
#endif

static struct Block *block_of(const Blob *blob)
{
    return find_block(blob->phys, blob->virt, (uint64_t)blob->stride * blob->shape.whc.h * blob->shape.whc.c);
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
    REQUIRE(is_flushed(find_block(control->temp.phys, control->temp.virt, model->temp)));
    REQUIRE(control->temp.size >= model->temp && control->task.size >= TASK_BYTES);
    struct Block *task = find_block(control->task.phys, control->task.virt, TASK_BYTES);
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
