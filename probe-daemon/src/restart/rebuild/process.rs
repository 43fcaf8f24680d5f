//! Turns one task into one process of the job.

use super::memory::AddressSpace;
use crate::model::Span;
use crate::restart::error::Result;
use crate::restart::job::Process;
use crate::restart::remote::{EmptyTask, Remote, WorkArea, attempt, call};
use crate::restart::state::contents::RestoredFiles;
use crate::restart::state::vdso::Vdso;
use crate::restart::state::{Context, cpu, cpu_time, maps};

/// Unmaps everything, but moves the workspace and the vDSO to the work area.
fn empty(task: &mut EmptyTask, area: WorkArea) -> Result<()> {
    let areas = maps::outline(task.tid())?;
    task.move_workspace(area)?;
    if let Some(vdso) = Vdso::save(&areas, task.memory())? {
        vdso.move_to(task, area.for_vdso())?;
    }
    for area in areas.iter().filter(|area| !area.is_vdso_part()) {
        call!(task, SYS_munmap, area.span.start.0, area.span.len());
    }
    Ok(())
}

/// Gives the task the process's mappings, ready for their pages. It is a fork of `template`, if there is one.
pub fn lay_out<'a>(
    (process, template): (&'a Process, Option<&Process>),
    task: &mut EmptyTask,
    (files, area): (&RestoredFiles, WorkArea),
    context: &Context,
) -> Result<AddressSpace<'a>> {
    let Process { attributes, layout, .. } = process;
    if template.is_none() {
        let program = attributes.exec(task, files, context)?;
        empty(task, area)?;
        program
            .map_or(Ok(()), |program| attributes.name_program(task, program, layout, context))?;
        match &layout.vdso {
            Some(vdso) => vdso.restore(task)?,
            None => Vdso::remove(task)?,
        }
    }
    attributes.restore_early(task)?;
    let of_files =
        layout.restore(task, template.map(|template| &template.layout), (files, area), context)?;
    Ok(AddressSpace::new(task, layout, of_files))
}

/// What is the same for every process of a job.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub area: WorkArea,
    pub keeps_ids: bool,
    /// This processor may have more registers than the first.
    pub has_more_registers: bool,
}

/// Restores what needs no descriptors, once memory is filled and no process is left to be forked from this one.
pub fn prepare(
    process: &Process,
    main: &mut EmptyTask,
    guards: &[Span],
    here: Circumstances,
    context: &Context,
) -> Result<()> {
    if here.has_more_registers && !context.trial {
        cpu::widen_lazy_binding(main, &process.layout)?;
    }
    if let Some(vdso) = process.layout.vdso.as_ref().filter(|_| !process.cpu_time.is_zero()) {
        let new_id = (!here.keeps_ids).then(|| main.tid().as_raw());
        let threads =
            process.threads.iter().map(|thread| (new_id.unwrap_or(thread.tid), thread.cpu_time));
        let whole = (new_id.unwrap_or(process.threads[0].tid), process.cpu_time);
        if !cpu_time::restore(main, vdso.shim.unwrap_or(here.area.for_cpu_time()), whole, threads)?
        {
            context.events.notice(
                "under this kernel, the job's CPU-time clocks start again from zero".into(),
            );
        }
    }
    // Under Yama, the job's processes could otherwise no longer read each other's memory, as MPI ranks do.
    if here.keeps_ids {
        let _ = attempt!(main, SYS_prctl, libc::PR_SET_PTRACER, 1);
    }
    process.attributes.enter_directory(main, context)?;
    process.layout.finish(main, guards, context)
}

/// Restores all that is left but the registers, once the process has its threads and descriptors.
pub fn finish(
    process: &Process,
    threads: &mut [EmptyTask],
    here: Circumstances,
    context: &Context,
) -> Result<()> {
    process.attributes.restore(&mut threads[0])?;
    process.signals.restore(&mut threads[0])?;
    for (saved, thread) in process.threads.iter().zip(&mut *threads) {
        process.attributes.privileges.restore(thread)?;
        saved.restore(thread, context)?;
    }
    // Nothing else would end the process when the restart is killed.
    if !here.keeps_ids {
        call!(&mut threads[0], SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
    let ids = process.threads.iter().map(|thread| thread.tid);
    process.timers.restore(&mut ids.zip(threads).collect::<Vec<_>>())
}

/// Takes the process's locks, or else its leases. A trial takes neither, since the job may still hold them.
pub fn lock(process: &Process, main: &mut EmptyTask, leases: bool) -> Result<()> {
    for descriptor in &process.descriptors {
        let mut wanted = descriptor.locks.iter().filter(|lock| lock.is_lease() == leases);
        wanted.try_for_each(|lock| lock.restore(main, descriptor.fd))?;
    }
    Ok(())
}

/// Leaves the process as it was saved. It can make no more calls for us.
pub fn load(process: &Process, threads: &mut [EmptyTask]) -> Result<()> {
    let pairs = process.threads.iter().zip(&mut *threads);
    let registers =
        pairs.map(|(saved, thread)| saved.prepare_registers(thread)).collect::<Result<Vec<_>>>()?;
    process.attributes.restore_last(&mut threads[0])?;
    threads[0].remove_workspace()?;
    let pairs = process.threads.iter().zip(threads);
    pairs.zip(&registers).try_for_each(|((saved, thread), registers)| saved.load(thread, registers))
}
