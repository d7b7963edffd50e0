__flash = 0;
__flash_size = 2M;
__ram = 0x20000000;
__ram_size = 4M;
__stack_size = 1K;
INCLUDE picolibc.ld
