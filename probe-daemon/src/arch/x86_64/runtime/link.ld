/* The runtime lies at BASE, with its code first: the system-call filter knows it by address. */
ENTRY(_start)
SECTIONS {
  . = BASE;
  .text : { *(.text .text.* .ltext .ltext.*) }
  .rodata : { *(.rodata .rodata.* .lrodata .lrodata.*) }
  . = ALIGN(4096);
  .data : { *(.data .data.* .ldata .ldata.* .got .got.*) }
  .bss : { *(.bss .bss.* .lbss .lbss.*) }
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.* .comment .gcc_except_table*) }
}
