//! Changing the parameters of a graph's nodes, and of an executable graph's.

use super::*;

/// `CUgraphExecUpdateResult`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Outcome {
    Updated = 0,
    Invalid = 1,
    TopologyChanged = 2,
    NodeTypeChanged = 3,
    NotSupported = 6,
}

fn replace(old: &mut Task, new: Task) -> Result {
    ensure(
        old.kind() == new.kind() && !new.is_memory_node(),
        Error::INVALID_VALUE,
    )?;
    *old = new;
    Ok(())
}

impl Graphs {
    /// For each node, the positions of those that it follows.
    pub fn topology(&self, graph: Handle) -> Result<Vec<Vec<usize>>> {
        let nodes = self.graph(graph)?;
        let positions = |node| {
            self.nodes[node]
                .after
                .iter()
                .flat_map(|other| nodes.binary_search(other))
                .collect()
        };
        Ok(nodes.iter().map(positions).collect())
    }

    fn set_task(&mut self, node: Handle, task: Task) -> Result {
        replace(
            &mut self.nodes.get_mut(&node).ok_or(Error::INVALID_VALUE)?.task,
            task,
        )
    }

    fn set_executable_task(&mut self, executable: Handle, node: Handle, task: Task) -> Result {
        self.node(node)?;
        let executable = self.executable(executable)?;
        let position = executable.nodes.iter().position(|other| *other == node);
        replace(
            &mut Rc::make_mut(&mut executable.tasks)[position.ok_or(Error::INVALID_VALUE)?],
            task,
        )
    }

    fn update(&mut self, executable: Handle, graph: Handle) -> Result<Outcome> {
        let (topology, tasks) = (self.topology(graph)?, self.tasks(graph)?);
        let user_objects = self.user_objects_of(graph);
        let executable = self.executable(executable)?;
        Ok(
            if topology != executable.topology || tasks.len() != executable.tasks.len() {
                Outcome::TopologyChanged
            } else if !tasks
                .iter()
                .map(Task::kind)
                .eq(executable.tasks.iter().map(Task::kind))
            {
                Outcome::NodeTypeChanged
            } else if tasks.iter().any(Task::is_memory_node) {
                Outcome::NotSupported
            } else {
                executable.tasks = tasks.into();
                executable.user_objects = user_objects;
                Outcome::Updated
            },
        )
    }

    fn update_and_report(
        &mut self,
        executable: Handle,
        graph: Handle,
        out: Out<Outcome>,
    ) -> Result {
        out.set::<Error>(Outcome::Invalid)?;
        let outcome = self.update(executable, graph)?;
        out.offer(outcome);
        ensure(
            outcome == Outcome::Updated,
            Error::GRAPH_EXEC_UPDATE_FAILURE,
        )
    }
}

entries! { locked:
    [cuGraphKernelNodeSetParams 10000, cuGraphKernelNodeSetParams_v2 12000] fn(driver, node: Handle, call: In<Call>) {
        let task = driver.requested_launch(call)?;
        driver.graphs.set_task(node, task)
    }

    [cuGraphMemcpyNodeSetParams 10000] fn(driver, node: Handle, copy: In<Copy3d>) {
        let work = driver.box_copy(copy.get()?)?;
        driver.graphs.set_task(node, Task::Run(work))
    }

    [cuGraphMemsetNodeSetParams 10000] fn(driver, node: Handle, set: In<SetParameters>) {
        driver.graphs.set_task(node, set.get()?.task()?)
    }

    [cuGraphExecKernelNodeSetParams 10010, cuGraphExecKernelNodeSetParams_v2 12000]
    fn(driver, executable: Handle, node: Handle, call: In<Call>) {
        let task = driver.requested_launch(call)?;
        driver.graphs.set_executable_task(executable, node, task)
    }

    [cuGraphExecMemcpyNodeSetParams 10020] fn(driver, executable: Handle, node: Handle, copy: In<Copy3d>) {
        let work = driver.box_copy(copy.get()?)?;
        driver.graphs.set_executable_task(executable, node, Task::Run(work))
    }

    [cuGraphExecMemsetNodeSetParams 10020] fn(driver, executable: Handle, node: Handle, set: In<SetParameters>) {
        driver.graphs.set_executable_task(executable, node, set.get()?.task()?)
    }

    [cuGraphExecUpdate 10020] fn(driver, executable: Handle, graph: Handle, culprit: Out<Handle>, out: Out<Outcome>) {
        culprit.offer(0);
        driver.graphs.update_and_report(executable, graph, out)
    }

    // `CUgraphExecUpdateResultInfo` is the outcome and two nodes.
    [cuGraphExecUpdate_v2 12000] fn(driver, executable: Handle, graph: Handle, out: Out<[u64; 3]>) {
        out.offer([0; 3]);
        driver.graphs.update_and_report(executable, graph, out.cast())
    }
}
