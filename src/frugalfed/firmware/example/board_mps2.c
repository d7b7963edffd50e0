/* QEMU's mps2-an386, a Cortex-M4. Its first UART goes to the bridge, and its second has the text.
 */

#include <string.h>

#include "board.h"

typedef struct {
    volatile uint32_t data, state, control, interrupts, divider;
} uart;

#define LINK ((uart *)0x40004000)
#define TEXT ((uart *)0x40005000)
enum { SENDING = 1, RECEIVED = 2, SEND_RECEIVE_AND_WAKE = 0xB };

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define HUNDREDTHS_OF_A_SECOND REGISTER(0x40028014)
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_PERIOD REGISTER(0xE000E014)
#define ENABLE_INTERRUPTS REGISTER(0xE000E100)
#define CLEAR_INTERRUPTS REGISTER(0xE000E280)
#define CLEAR_EXCEPTIONS REGISTER(0xE000ED04)
enum { BOTH_UARTS = 0x5, TICK = 1 << 25 };

/* The emulator's code memory can be written, and outlasts a reset, so it stands in for flash. */
#define PAGE(number) ((void *)(0x00200000 + 0x00100000 * (number)))

board_role board_start(int argc, char **argv) {
    (void)argc;
    (void)argv;
    /* Interrupts only wake the processor, and no handler runs. */
    __asm__ volatile("cpsid i");
    LINK->divider = 16;
    TEXT->divider = 16;
    LINK->control = SEND_RECEIVE_AND_WAKE;
    TEXT->control = SEND_RECEIVE_AND_WAKE;
    ENABLE_INTERRUPTS = BOTH_UARTS;
    TICK_PERIOD = 25000000 / 50;
    TICK_CONTROL = 0x7;
    return BOARD_IN_FLEET;
}

static int read_from(uart *port) {
    return port->state & RECEIVED ? (int)(port->data & 0xFF) : BOARD_NOTHING_YET;
}

static void write_to(uart *port, uint8_t byte) {
    while (port->state & SENDING) {
    }
    port->data = byte;
}

int board_read_text(void) {
    return read_from(TEXT);
}

void board_write_text(const char *text) {
    while (*text) {
        write_to(TEXT, (uint8_t)*text++);
    }
}

void board_complain(const char *what, const char *about) {
    (void)what;
    (void)about;
}

int board_read_link(void) {
    return read_from(LINK);
}

void board_write_link(uint8_t byte) {
    write_to(LINK, byte);
}

uint32_t board_wait(void) {
    LINK->interrupts = RECEIVED;
    TEXT->interrupts = RECEIVED;
    CLEAR_INTERRUPTS = BOTH_UARTS;
    CLEAR_EXCEPTIONS = TICK;
    if (!((LINK->state | TEXT->state) & RECEIVED)) {
        __asm__ volatile("wfi");
    }
    return 10 * HUNDREDTHS_OF_A_SECOND;
}

const void *board_page(unsigned page) {
    return PAGE(page);
}

void board_write_page(unsigned page, const void *bytes, size_t size) {
    memcpy(PAGE(page), bytes, size);
}
