//! The registers that every instruction set has, by what they are for. Code outside `arch` names no others.

use libc::user_regs_struct;

use super::registers::Registers;
use crate::model::Address;

/// For a thread's saved [`Registers`], and for those that ptrace gives.
pub(crate) trait Pointers: Copy {
    fn instruction_pointer(&self) -> Address;
    fn stack_pointer(&self) -> Address;
    /// The base of the thread's local storage.
    fn thread_pointer(&self) -> u64;
    fn jump_to(&mut self, code: Address);
    fn set_stack_pointer(&mut self, stack: Address);

    /// These registers, about to run `code` on `stack`.
    fn entering(mut self, code: Address, stack: Address) -> Self {
        self.jump_to(code);
        self.set_stack_pointer(stack);
        self
    }

    /// Passes over an instruction of so many bytes.
    fn skip(&mut self, bytes: usize) {
        self.jump_to(Address(self.instruction_pointer().0.wrapping_add(bytes as u64)));
    }
}

/// What ptrace tells of the system call that a thread is in, or has just left.
pub(crate) trait InCall {
    /// Negative outside a call.
    fn call_number(&self) -> i64;
    fn set_call_number(&mut self, number: i64);
    fn call_result(&self) -> i64;
    fn set_call_result(&mut self, result: i64);
}

impl Pointers for Registers {
    fn instruction_pointer(&self) -> Address {
        Address(self.rip)
    }

    fn stack_pointer(&self) -> Address {
        Address(self.general[Self::RSP])
    }

    fn thread_pointer(&self) -> u64 {
        self.fs_base
    }

    fn jump_to(&mut self, code: Address) {
        self.rip = code.0;
    }

    fn set_stack_pointer(&mut self, stack: Address) {
        self.general[Self::RSP] = stack.0;
    }
}

impl Pointers for user_regs_struct {
    fn instruction_pointer(&self) -> Address {
        Address(self.rip)
    }

    fn stack_pointer(&self) -> Address {
        Address(self.rsp)
    }

    fn thread_pointer(&self) -> u64 {
        self.fs_base
    }

    fn jump_to(&mut self, code: Address) {
        self.rip = code.0;
    }

    fn set_stack_pointer(&mut self, stack: Address) {
        self.rsp = stack.0;
    }
}

impl InCall for user_regs_struct {
    fn call_number(&self) -> i64 {
        self.orig_rax.cast_signed()
    }

    fn set_call_number(&mut self, number: i64) {
        self.orig_rax = number.cast_unsigned();
    }

    fn call_result(&self) -> i64 {
        self.rax.cast_signed()
    }

    fn set_call_result(&mut self, result: i64) {
        self.rax = result.cast_unsigned();
    }
}
