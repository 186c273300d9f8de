//! Building and inspecting graphs. A node follows only older nodes, so the order of creation is an order to run in.

mod api;
mod update;

use super::user_object::{UserObject, UserObjects};
use super::{
    copy::Copy3d, host::HostFunction, launch::Call, memset::set_rows, operation::Work, queue::Mark,
};
use crate::memory::{location::Location, physical::Block, pool::Role};
use crate::prelude::*;
use std::collections::BTreeSet;

const CHILD_NODE: u32 = 4;
const EMPTY_NODE: u32 = 5;
const ALLOCATION_NODE: u32 = 10;
const FREE_NODE: u32 = 11;

/// An address that is fixed when the node is made. The memory behind it is taken at each launch.
pub struct GraphAllocation {
    pub pool: Handle,
    pub location: Location,
    pub block: Block,
    pub size: u64,
}

#[derive(Clone)]
pub enum Task {
    Run(Work),
    Call(HostFunction),
    Allocate(Rc<GraphAllocation>),
    Free(u64),
    Child(Handle),
}

impl Task {
    /// Its `CUgraphNodeType`.
    fn kind(&self) -> u32 {
        match self {
            Self::Run(Work::Kernel(_)) => 0,
            Self::Run(Work::Copy { .. }) => 1,
            Self::Run(Work::Set { .. }) => 2,
            Self::Run(Work::WaitValue { .. } | Work::WriteValue { .. }) => 12,
            Self::Run(_) => EMPTY_NODE,
            Self::Call(_) => 3,
            Self::Child(_) => CHILD_NODE,
            Self::Allocate(_) => ALLOCATION_NODE,
            Self::Free(_) => FREE_NODE,
        }
    }

    pub fn is_memory_node(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_))
    }
}

struct Node {
    after: Vec<Handle>,
    task: Task,
}

pub struct Executable {
    pub source: Handle,
    pub flags: u64,
    pub tasks: Rc<[Task]>,
    /// The node that each task came from.
    pub nodes: Vec<Handle>,
    pub topology: Vec<Vec<usize>>,
    pub user_objects: Vec<Rc<UserObject>>,
    /// A launch follows the previous one, in whichever stream that was.
    pub last_launch: Vec<Mark>,
}

#[derive(Default)]
pub struct Graphs {
    /// The nodes of each graph, oldest first.
    graphs: BTreeMap<Handle, Vec<Handle>>,
    nodes: BTreeMap<Handle, Node>,
    pub executables: BTreeMap<Handle, Executable>,
    pub user_objects: UserObjects,
}

impl Graphs {
    pub fn create(&mut self) -> Handle {
        register(&mut self.graphs, Vec::new())
    }

    pub fn graph(&self, handle: Handle) -> Result<&Vec<Handle>> {
        self.graphs.get(&handle).ok_or(Error::INVALID_VALUE)
    }

    pub fn executable(&mut self, handle: Handle) -> Result<&mut Executable> {
        self.executables
            .get_mut(&handle)
            .ok_or(Error::INVALID_VALUE)
    }

    fn node(&self, handle: Handle) -> Result<&Node> {
        self.nodes.get(&handle).ok_or(Error::INVALID_VALUE)
    }

    pub fn add_node(&mut self, graph: Handle, after: Vec<Handle>, task: Task) -> Result<Handle> {
        let nodes = self.graphs.get_mut(&graph).ok_or(Error::INVALID_VALUE)?;
        ensure(
            after.iter().all(|node| nodes.binary_search(node).is_ok()),
            Error::INVALID_VALUE,
        )?;
        if let Task::Free(address) = task {
            let frees_it =
                |node| matches!(self.nodes[node].task, Task::Free(other) if other == address);
            ensure(!nodes.iter().any(frees_it), Error::INVALID_VALUE)?;
        }
        let node = register(&mut self.nodes, Node { after, task });
        nodes.push(node);
        Ok(node)
    }

    pub fn destroy(&mut self, graph: Handle) -> Result {
        self.graph(graph)?;
        self.user_objects.release_all(graph);
        for node in self.graphs.remove(&graph).ok_or(Error::INVALID_VALUE)? {
            if let Some(Node {
                task: Task::Child(child),
                ..
            }) = self.nodes.remove(&node)
            {
                self.destroy(child)?;
            }
        }
        Ok(())
    }

    /// The given nodes and all that they follow.
    pub fn ancestry(&self, nodes: &[Handle]) -> BTreeSet<Handle> {
        let (mut found, mut unvisited) = (BTreeSet::new(), nodes.to_vec());
        while let Some(node) = unvisited.pop() {
            if found.insert(node) {
                unvisited.extend(self.nodes.get(&node).iter().flat_map(|node| &node.after));
            }
        }
        found
    }

    /// In an order to run in, with children's nodes in their place.
    pub fn flat_nodes(&self, graph: Handle) -> Result<Vec<Handle>> {
        let expand = |node| match &self.nodes[node].task {
            Task::Child(child) => self.flat_nodes(*child),
            _ => Ok(vec![*node]),
        };
        Ok(self
            .graph(graph)?
            .iter()
            .map(expand)
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    pub fn tasks(&self, graph: Handle) -> Result<Vec<Task>> {
        Ok(self
            .flat_nodes(graph)?
            .iter()
            .map(|node| self.nodes[node].task.clone())
            .collect())
    }

    /// Those of its children too.
    pub fn user_objects_of(&self, graph: Handle) -> Vec<Rc<UserObject>> {
        let mut objects = self.user_objects.held_by(graph);
        for node in &self.graphs[&graph] {
            if let Task::Child(child) = self.nodes[node].task {
                objects.extend(self.user_objects_of(child));
            }
        }
        objects
    }

    /// The sources and the targets of a graph's edges.
    fn edges(&self, graph: Handle) -> Result<(Vec<Handle>, Vec<Handle>)> {
        let edges_to = |to: &Handle| {
            self.nodes[to]
                .after
                .iter()
                .copied()
                .zip(std::iter::repeat(*to))
        };
        Ok(self.graph(graph)?.iter().flat_map(edges_to).unzip())
    }

    fn dependents(&self, node: Handle) -> Result<Vec<Handle>> {
        self.node(node)?;
        let following = self
            .nodes
            .range(node..)
            .filter(|(_, other)| other.after.contains(&node));
        Ok(following.map(|(handle, _)| *handle).collect())
    }

    /// The copy runs its nodes one after another.
    fn clone_graph(&mut self, original: Handle) -> Result<Handle> {
        let tasks = self.tasks(original)?;
        ensure(
            !tasks.iter().any(Task::is_memory_node),
            Error::NOT_SUPPORTED,
        )?;
        let (graph, mut previous) = (self.create(), None);
        self.user_objects.copy(original, graph);
        for task in tasks {
            previous = Some(self.add_node(graph, Vec::from_iter(previous), task)?);
        }
        Ok(graph)
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Default)]
#[repr(C)]
struct AllocationParameters {
    kind: u32,
    handle_types: u32,
    location: Location,
    other_properties: [u64; 9],
    access: [usize; 2],
    size: u64,
    address: u64,
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
struct SetParameters {
    to: u64,
    pitch: u64,
    value: u32,
    element: u32,
    width: u64,
    rows: u64,
}

impl SetParameters {
    fn task(self) -> Result<Task> {
        set_rows(
            self.to,
            self.pitch,
            self.value,
            self.element.into(),
            self.width,
            self.rows,
        )
        .map(Task::Run)
    }
}

impl State {
    fn requested_launch(&mut self, call: In<Call>) -> Result<Task> {
        self.kernel_task(&call.get()?, self.current()?)
    }

    /// Returns the address too.
    pub fn allocation_task(&mut self, location: Location, size: u64) -> Result<(Task, u64)> {
        ensure(
            size > 0 && location.kind == Location::DEVICE,
            Error::INVALID_VALUE,
        )?;
        let pool = self.graph_pool(location)?;
        let block = self.pools.get(pool)?.block(size)?;
        let address = block.base;
        Ok((
            Task::Allocate(Rc::new(GraphAllocation {
                pool,
                location,
                block,
                size,
            })),
            address,
        ))
    }

    pub fn free_task(&self, address: u64) -> Result<Task> {
        let allocates_it =
            |node: &Node| matches!(&node.task, Task::Allocate(it) if it.block.base == address);
        let is_live = self
            .regions
            .at(address)
            .is_ok_and(|region| self.pools.role_of(region) == Some(Role::Graphs));
        ensure(
            is_live || self.graphs.nodes.values().any(allocates_it),
            Error::INVALID_VALUE,
        )?;
        Ok(Task::Free(address))
    }

    fn requested_allocation(&mut self, parameters: Out<AllocationParameters>) -> Result<Task> {
        let request = parameters.get()?;
        ensure(
            request.kind == 1 && request.handle_types == 0,
            Error::INVALID_VALUE,
        )?;
        let (task, address) = self.allocation_task(request.location, request.size)?;
        parameters
            .set(AllocationParameters { address, ..request })
            .map(|()| task)
    }

    /// Reads a `CUgraphNodeParams`: its type, and its union at the third word.
    fn requested_task(&mut self, parameters: Out<u64>) -> Result<Task> {
        const MOVE_OWNERSHIP: u32 = 1;
        let details = parameters.at(2);
        match parameters.cast::<u32>().get()? {
            0 => self.kernel_task(&details.cast().get()?, self.current()?),
            EMPTY_NODE => Ok(Task::Run(Work::Nothing)),
            ALLOCATION_NODE => self.requested_allocation(details.cast()),
            FREE_NODE => self.free_task(details.get()?),
            CHILD_NODE if details.at(1).cast::<u32>().get()? == MOVE_OWNERSHIP => {
                let nodes = self.graphs.graph(details.get()?)?.clone();
                self.graphs.graphs.remove(&details.get()?);
                let child = register(&mut self.graphs.graphs, nodes);
                self.graphs.user_objects.copy(details.get()?, child);
                self.graphs.user_objects.release_all(details.get()?);
                Ok(Task::Child(child))
            }
            CHILD_NODE => self.graphs.clone_graph(details.get()?).map(Task::Child),
            _ => Err(Error::NOT_SUPPORTED),
        }
    }

    fn add_node(
        &mut self,
        out: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        task: Task,
    ) -> Result {
        out.fill(|| self.graphs.add_node(graph, after.list(count)?, task))
    }
}
