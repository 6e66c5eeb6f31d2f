/* For the tests only: everything but the vectors goes into the board's largest RAM, from board_ram on. */
ENTRY(board_reset)

SECTIONS {
    .vectors 0 : { KEEP(*(.vectors)) }
    .text board_ram : { *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data ALIGN(0x10000) : { *(.data*) }
    .bss (NOLOAD) : { board_bss_start = .; *(.bss*) *(COMMON) board_bss_end = .; }
    board_stack_top = ALIGN(. + 0x20000, 8);
    ASSERT(board_stack_top <= board_ram + board_ram_bytes, "the model and its tests do not fit the emulated board")
}
