/* A PC's boot sector that enters long mode with AVX-512 on and calls `kernel` once, and the C library that it needs.
 *
 * Linked at 0x7c00. request.bin holds the number of rows, the bytes to print, then in eight slots each the arrays'
 * addresses (the table, then the inputs, then the output) and their steps. Addresses count from `request`.
 * Prints the fault and the output in hexadecimal between < and >. No exception has a handler: any stops the machine.
 */
        .intel_syntax noprefix
        .equ PAGES, 0x1000
        .equ STACK, 0x400000
        .equ CONSOLE, 0xe9

        .text
        .code16
        .globl _start
_start: xor ax, ax
        mov ds, ax
        mov es, ax
        mov ss, ax
        mov sp, 0x7c00
1:      mov si, offset packet           /* the BIOS left the drive in dl */
        mov ah, 0x42
        int 0x13
        add word ptr [packet + 6], 64 * 512 / 16
        add word ptr [packet + 8], 64
        cmp word ptr [packet + 6], 0x8000
        jb 1b

        cli
        mov di, PAGES                   /* three levels of tables map the first 8 MiB onto themselves */
        mov cx, 0x3000
        xor al, al
        rep stosb
        mov word ptr [PAGES], PAGES + 0x1003
        mov word ptr [PAGES + 0x1000], PAGES + 0x2003
        .irp page, 0, 1, 2, 3
        mov dword ptr [PAGES + 0x2000 + 8 * \page], \page * 0x200000 + 0x83
        .endr
        mov eax, PAGES
        mov cr3, eax
        mov eax, 0x40620                /* OSXSAVE, OSXMMEXCPT, OSFXSR, PAE */
        mov cr4, eax
        mov ecx, 0xc0000080             /* EFER */
        rdmsr
        or ax, 0x100                    /* long mode */
        wrmsr
        lgdt [gdt_limit]
        lidt [no_handlers]
        mov eax, 0x80000023             /* paging, x87, protection */
        mov cr0, eax
        ljmp 8, offset main

packet: .word 16, 64, 0, 0x7e0          /* size, sectors, offset, segment */
        .quad 1                         /* first sector */
gdt:    .quad 0, 0x00209a0000000000
gdt_limit:
        .word 15
        .long gdt
no_handlers:
        .fill 6
        .org 510
        .word 0xaa55

        .code64
main:   mov esp, STACK
        fninit
        xor ecx, ecx
        xor edx, edx
        mov eax, 0xe7                   /* the state of x87, SSE, AVX, the masks and all of zmm */
        xsetbv
        mov edi, offset pointers
1:      mov r12, [rdi]                  /* ends as the output */
        add r12, offset request
        mov [rdi], r12
        add rdi, 8
        cmp qword ptr [rdi], 0
        jne 1b
        mov edi, offset pointers + 8
        mov esi, offset steps + 8
        mov rdx, [pointers]
        xor ecx, ecx
        mov r8, [rows]
        call kernel
        movsd [rsp], xmm0
        mov al, '<'
        out CONSOLE, al
        mov rsi, rsp
        mov ecx, 8
        call print
        mov rsi, r12
        mov rcx, [printed]
        call print
        mov al, '>'
        out CONSOLE, al
        ud2

print:  .irp shift, 4, 0                /* rcx bytes from rsi */
        movzx eax, byte ptr [rsi]
        shr eax, \shift
        and eax, 15
        mov al, [digits + rax]
        out CONSOLE, al
        .endr
        inc rsi
        loop print
        ret

        .globl memset
memset: mov rcx, rdx
        mov eax, esi
        mov rdx, rdi
        rep stosb
        mov rax, rdx
        ret

/* Whole turns are taken off first, in two parts: x87's own π is too short for huge angles. */
        .macro sine_and_cosine name, move, size
        .globl \name
\name:  \move [rsp - 8], xmm0
        fld \size ptr [rsp - 8]
        fld st(0)
        fdiv qword ptr [turn]
        frndint
        fld st(0)
        fmul qword ptr [turn_high]
        fsubp st(2), st
        fld tbyte ptr [turn_low]
        fmulp
        fsubp
        fsincos
        fstp \size ptr [rsi]
        fstp \size ptr [rdi]
        ret
        .endm

        sine_and_cosine sincos, movsd, qword
        sine_and_cosine sincosf, movss, dword

        .data
digits: .ascii "0123456789abcdef"
turn:   .double 6.283185307179586
turn_high:
        .double 6.283185482025146484375
turn_low:
        .tfloat -1.74845560007449713233e-7
        .balign 64
request:
        .incbin "request.bin"
        .equ rows, request
        .equ printed, request + 8
        .equ pointers, request + 16
        .equ steps, request + 80
