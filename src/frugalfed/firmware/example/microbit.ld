/* The board has 16K. `make m0 M0_RAM=6K` shows whether a model fits a smaller one. */
__flash = 0;
__flash_size = 256K;
__ram = 0x20000000;
__ram_size = board_ram;
__stack_size = 768;
INCLUDE picolibc.ld
