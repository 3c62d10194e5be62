/* Detection of a kernel's memory errors. */
#include "runtime.h"

/* Maps `size` zeroed bytes that end at a guard page. Returns NULL if memory runs out. */
char *iodc_map_guarded(int64_t size, int64_t guard_size);

/* Runs rows begin to end. Sets `outcome->status` on a memory error that raises no signal. */
void iodc_run_checked(iodc_entry entry, iodc_frame *frame, int64_t begin, int64_t end,
                      iodc_outcome *outcome);

/* Restores the frame's buffer pointers, also after a fault, and unmaps large copies. */
void iodc_end_checks(iodc_frame *frame);

/* Makes an output's scratch buffer hold `size` bytes, and sets `scratch_end`. */
void iodc_reserve_scratch(iodc_frame *frame, iodc_slot *slot, int64_t size);

/* If `address` is in a parameter's guard pages or read-only data, records that in `outcome`. */
void iodc_attribute_fault(const iodc_frame *frame, const char *address, iodc_outcome *outcome);
