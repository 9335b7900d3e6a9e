/* SPDX-License-Identifier: Apache-2.0 */
/* The serial firmware: answer one request at a time, and execute none of them twice. */
#include <string.h>

#include "board.h"
#include "frame.h"
#include "hc_status.h"
#include "image.h"
#ifdef HAS_STUDY
#include "donor.h"
#endif

static request_frame request;
static reply_frame reply; /* kept until the next request, in case the host did not get it */
static uint32_t reply_size;

static hc_status hello(void)
{
    reply.payload[0] = PROTOCOL_VERSION;
    reply.payload[1] = reply.sequence; /* the boot marker: NO_SESSION unless a session was open */
    memcpy(&reply.payload[2], &image_identity, sizeof image_identity);
    reply_size = 8 + sizeof image_identity;
    return HC_OK;
}

/* The stack proof knows this function by name: nothing else calls through the kernel table. */
static __attribute__((noinline)) hc_status run_kernel(uint32_t size)
{
    uint32_t index = request.payload[0], repeats = request.payload[1];
    if (index >= image_kernel_count || repeats == 0) return HC_ERR_ARGUMENT;
    const image_kernel *kernel = &image_kernels[index];
    if (size != RUN_REQUEST_HEAD + kernel->in_size) return HC_ERR_ARGUMENT;

    /* Volatile, so that a lone kernel is neither inlined nor moved out of the loop. */
    void (*volatile run)(const uint8_t *, uint8_t *) = kernel->run;
    board_marker(request.code == OP_MARKED_RUN);
    board_timer_start();
    while (repeats--) run((const uint8_t *)&request.payload[2], (uint8_t *)&reply.payload[1]);
    reply.payload[0] = board_timer_stop();
    board_marker(false);
    reply_size = RUN_REPLY_HEAD + kernel->out_size;
    return HC_OK;
}

static hc_status execute(uint32_t size)
{
    if (request.code == OP_HELLO) return hello();
    if (request.code == OP_RUN || request.code == OP_MARKED_RUN) return run_kernel(size);
    if (request.code == OP_STACK_MARK) {
        reply.payload[0] = board_stack_mark();
        reply_size = 4;
        return HC_OK;
    }
#ifdef HAS_STUDY
    if (request.code >= OP_FIRST_DONOR) {
        return donor_command(request.code, (const uint8_t *)request.payload, size, (uint8_t *)reply.payload,
                             &reply_size);
    }
#endif
    return HC_ERR_UNSUPPORTED;
}

void serve(void)
{
#ifdef HAS_STUDY
    donor_start(&board_storage);
#endif
    for (;;) {
        frame_wipe(&request);
        /* The first time round this is all zeros: NO_SESSION, which announces the boot. */
        frame_send(&reply, reply_size);
        uint32_t size = frame_receive(&request);
        if (request.sequence == reply.sequence) continue;

        reply_size = 0;
        bool next_in_session = reply.sequence != NO_SESSION && request.sequence == reply.sequence + 1;
        if (next_in_session || request.code == OP_HELLO) {
            reply.code = (uint8_t)execute(size);
            reply.sequence = request.sequence;
        } else {
            reply.code = HC_OK;
            reply.sequence = NO_SESSION;
        }
    }
}
