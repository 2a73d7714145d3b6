/* Stands in for HiSilicon's two libraries, and objects to whatever would go wrong on a board.
 *
 * As in the vendor's SDK, libnnie (board_nnie.c) uses symbols of libmpi (board_mpi.c) without being linked to it.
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

struct Block { uint64_t phys; uint32_t size; uint8_t *cpu, *ram, *clean; };
struct Frame { int handle, timeouts; Model *model; Blob source, result[16]; };

/* libmpi holds the whole board's state, so that a test can set it without loading libnnie. */
extern int chip, alignment, timeouts_per_frame, last_core, models, registered;
extern void (*network)(const uint8_t *pixels, int32_t *results);
extern struct Frame frame;

int object(int condition, const char *complaint);
int32_t enter(const char *function);
struct Block *find_block(uint64_t phys, uint64_t virt, uint64_t size);

#define ENTER() do { int32_t status = enter(__func__); if (status) return status; } while (0)
#define REQUIRE(condition) do { if (object(!(condition), #condition)) return ILLEGAL_PARAM; } while (0)

#ifdef NEEDS_SECUREC
extern int securec_is_loaded(void);
#else
#define securec_is_loaded() 1
#endif
