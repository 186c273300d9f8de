//! Executable graphs. A launch puts the tasks in its stream one by one.

use super::{
    graph::{Executable, Task},
    operation::Work,
};
use crate::prelude::*;

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;

/// The start of `CUDA_GRAPH_INSTANTIATE_PARAMS`, whose fourth word is the result.
#[repr(C)]
struct Instantiation {
    flags: u64,
    upload_stream: Handle,
}

impl State {
    pub fn start(&mut self, stream: Handle, task: Task) -> Result {
        match task {
            Task::Run(work) => {
                let context = self.streams[&stream].context;
                if let Work::Kernel(launch) = &work {
                    self.context_mut(context)?
                        .limits
                        .grow_stack(launch.entry.stack)?;
                }
                self.fault_if_out_of_reach(context, &work, true);
                self.enqueue(stream, work, Vec::new());
                Ok(())
            }
            Task::Call(function) => self.start_host_function(stream, function),
            Task::Allocate(it) => self
                .take_from_pool(it.pool, it.block.clone(), it.size, stream)
                .map(drop),
            Task::Free(address) => self.free_in_stream(address, stream),
            Task::Child(graph) => self
                .graphs
                .tasks(graph)?
                .into_iter()
                .try_for_each(|task| self.start(stream, task)),
        }
    }

    fn instantiate(&mut self, source: Handle, flags: u64) -> Result<Handle> {
        self.current()?;
        let tasks: Rc<[Task]> = self.graphs.tasks(source)?.into();
        let has_twin = self
            .graphs
            .executables
            .values()
            .any(|other| other.source == source);
        ensure(flags < 16, Error::INVALID_VALUE)?;
        ensure(
            !has_twin || !tasks.iter().any(Task::is_memory_node),
            Error::NOT_SUPPORTED,
        )?;
        let (nodes, topology) = (
            self.graphs.flat_nodes(source)?,
            self.graphs.topology(source)?,
        );
        let user_objects = self.graphs.user_objects_of(source);
        Ok(register(
            &mut self.graphs.executables,
            Executable {
                source,
                flags,
                tasks,
                nodes,
                topology,
                user_objects,
                last_launch: Vec::new(),
            },
        ))
    }

    /// Takes all the memory that a launch needs, so that it cannot fail halfway.
    fn upload(&mut self, executable: Handle, stream: Handle) -> Result {
        // By pool, the bytes held and their peak; by address, the pool and size of what is held.
        let (mut needs, mut held) = (BTreeMap::<Handle, (u64, u64)>::new(), BTreeMap::new());
        let mut stack = 0;
        for task in Rc::clone(&self.graphs.executable(executable)?.tasks).iter() {
            match task {
                Task::Allocate(it) if self.regions.at(it.block.base).is_err() => {
                    let (now, peak) = needs.entry(it.pool).or_default();
                    *now += it.block.memory.size;
                    *peak = *now.max(peak);
                    held.insert(it.block.base, (it.pool, it.block.memory.size));
                }
                Task::Free(address) => {
                    if let Some((pool, size)) = held.remove(address) {
                        needs.entry(pool).or_default().0 -= size;
                    }
                }
                Task::Run(Work::Kernel(launch)) => stack = launch.entry.stack.max(stack),
                _ => {}
            }
        }
        self.context_mut(self.streams[&stream].context)?
            .limits
            .grow_stack(stack)?;
        needs
            .into_iter()
            .try_for_each(|(pool, (_, peak))| self.pools.get(pool)?.make_room(peak, stream))
    }

    fn launch_graph(&mut self, handle: Handle, stream: Handle) -> Result {
        self.refuse_if_captured(stream)?;
        let Executable {
            flags,
            ref tasks,
            ref last_launch,
            ..
        } = *self.graphs.executable(handle)?;
        let (tasks, previous) = (Rc::clone(tasks), last_launch.clone());
        let address_of = |task: &Task| {
            if let Task::Allocate(it) = task {
                Some(it.block.base)
            } else {
                None
            }
        };
        let own: Vec<u64> = tasks.iter().filter_map(address_of).collect();
        let is_live = |address: &u64| self.regions.at(*address).is_ok();
        let frees_nothing =
            |task: &Task| matches!(task, Task::Free(at) if !own.contains(at) && !is_live(at));
        let unfreed: Vec<u64> = own.iter().copied().filter(is_live).collect();
        ensure(!tasks.iter().any(frees_nothing), Error::INVALID_VALUE)?;
        ensure(
            unfreed.is_empty() || flags & AUTO_FREE_ON_LAUNCH != 0,
            Error::INVALID_VALUE,
        )?;

        if previous.iter().any(|mark| !self.is_done(*mark)) {
            self.enqueue(stream, Work::Nothing, previous);
        }
        unfreed
            .into_iter()
            .try_for_each(|address| self.free_in_stream(address, stream))?;
        self.upload(handle, stream)?;
        tasks
            .iter()
            .try_for_each(|task| self.start(stream, task.clone()))?;
        let user_objects = self.graphs.executable(handle)?.user_objects.clone();
        if !user_objects.is_empty() {
            self.enqueue(stream, Work::Release(user_objects), Vec::new());
        }
        self.graphs.executable(handle)?.last_launch = self.marks(|other, _| other == stream);
        Ok(())
    }

    fn instantiate_and_upload(&mut self, graph: Handle, request: Instantiation) -> Result<Handle> {
        let stream = (request.flags & UPLOAD != 0)
            .then(|| self.stream(request.upload_stream))
            .transpose()?;
        let executable = self.instantiate(graph, request.flags)?;
        let uploaded = stream.map_or(Ok(()), |stream| self.upload(executable, stream));
        uploaded
            .map(|()| executable)
            .inspect_err(|_| drop(self.graphs.executables.remove(&executable)))
    }
}

entries! { locked:
    [cuGraphInstantiate 10000, cuGraphInstantiate_v2 11000] fn(driver, out: Out<Handle>, graph: Handle) {
        out.fill(|| driver.instantiate(graph, 0))
    }

    [cuGraphInstantiateWithFlags 11040] fn(driver, out: Out<Handle>, graph: Handle, flags: u64) {
        ensure(flags & UPLOAD == 0, Error::INVALID_VALUE)?;
        out.fill(|| driver.instantiate(graph, flags))
    }

    [cuGraphInstantiateWithParams 12000 ptsz 12000] fn(driver, out: Out<Handle>, graph: Handle, request: Out<u64>) {
        let outcome = out.fill(|| driver.instantiate_and_upload(graph, request.cast().get()?));
        request.at(3).cast().offer(u32::from(outcome.is_err()));
        outcome
    }

    [cuGraphExecGetFlags 12000] fn(driver, executable: Handle, out: Out<u64>) {
        out.set(driver.graphs.executable(executable)?.flags & !UPLOAD)
    }

    [cuGraphUpload 11010 ptsz 11010] fn(driver, executable: Handle, stream: Handle) {
        let stream = driver.stream(stream)?;
        driver.upload(executable, stream)
    }

    [cuGraphLaunch 10000 ptsz 10000] fn(driver, executable: Handle, stream: Handle) {
        let stream = driver.stream(stream)?;
        driver.launch_graph(executable, stream)
    }

    [cuGraphExecDestroy 10000] fn(driver, executable: Handle) {
        driver.graphs.executables.remove(&executable).map(drop).ok_or(Error::INVALID_VALUE)
    }
}
