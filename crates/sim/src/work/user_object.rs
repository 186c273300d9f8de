//! User objects, whose destructor runs when neither the program, a graph nor a pending launch refers to them.

use crate::prelude::*;
use cuota_sim_machine::liveness::spawn_quietly;
use std::rc::Weak;

/// The holder of the references that no graph has.
const PROGRAM: Handle = 0;
const MOVE: u32 = 1;
const NO_DESTRUCTOR_SYNC: u32 = 1;

pub struct UserObject {
    destroy: extern "C" fn(usize),
    data: usize,
}

impl Drop for UserObject {
    fn drop(&mut self) {
        let Self { destroy, data } = *self;
        if let Err(error) = spawn_quietly(move || destroy(data)) {
            cuota_sim_machine::abort(format_args!(
                "cannot run a user object's destructor: {error}"
            ));
        }
    }
}

#[derive(Default)]
pub struct UserObjects {
    all: BTreeMap<Handle, Weak<UserObject>>,
    /// By holder and object, a count that is never 0.
    references: BTreeMap<(Handle, Handle), (Rc<UserObject>, u64)>,
}

impl UserObjects {
    fn retain(&mut self, holder: Handle, handle: Handle, count: u32) -> Result {
        ensure(count as i32 > 0, Error::INVALID_VALUE)?;
        let object = self
            .all
            .get(&handle)
            .and_then(Weak::upgrade)
            .ok_or(Error::INVALID_VALUE)?;
        self.references
            .entry((holder, handle))
            .or_insert((object, 0))
            .1 += u64::from(count);
        Ok(())
    }

    fn release(&mut self, holder: Handle, handle: Handle, count: u32) -> Result {
        let (_, held) = self
            .references
            .get_mut(&(holder, handle))
            .ok_or(Error::INVALID_VALUE)?;
        ensure((1..=*held).contains(&count.into()), Error::INVALID_VALUE)?;
        *held -= u64::from(count);
        self.references.retain(|_, (_, held)| *held > 0);
        self.all.retain(|_, object| object.strong_count() > 0);
        Ok(())
    }

    /// Gives `holder` the references that `original` has.
    pub fn copy(&mut self, original: Handle, holder: Handle) {
        let held = self.references.range((original, 0)..(original + 1, 0));
        let copies: Vec<_> = held
            .map(|((_, object), held)| ((holder, *object), held.clone()))
            .collect();
        self.references.extend(copies);
    }

    pub fn held_by(&self, holder: Handle) -> Vec<Rc<UserObject>> {
        let held = self.references.range((holder, 0)..(holder + 1, 0));
        held.map(|(_, (object, _))| Rc::clone(object)).collect()
    }

    pub fn release_all(&mut self, holder: Handle) {
        self.references.retain(|(other, _), _| *other != holder);
    }
}

entries! { locked:
    [cuUserObjectCreate 11030]
    fn(driver, out: Out<Handle>, data: usize, destroy: Option<extern "C" fn(usize)>, count: u32, flags: u32) {
        ensure(count as i32 > 0 && flags == NO_DESTRUCTOR_SYNC, Error::INVALID_VALUE)?;
        out.fill(|| {
            let object = Rc::new(UserObject { destroy: destroy.ok_or(Error::INVALID_VALUE)?, data });
            let objects = &mut driver.graphs.user_objects;
            let handle = register(&mut objects.all, Rc::downgrade(&object));
            objects.retain(PROGRAM, handle, count).map(|()| handle)
        })
    }

    [cuUserObjectRetain 11030] fn(driver, object: Handle, count: u32) {
        driver.graphs.user_objects.retain(PROGRAM, object, count)
    }

    [cuUserObjectRelease 11030] fn(driver, object: Handle, count: u32) {
        driver.graphs.user_objects.release(PROGRAM, object, count)
    }

    [cuGraphRetainUserObject 11030] fn(driver, graph: Handle, object: Handle, count: u32, flags: u32) {
        driver.graphs.graph(graph)?;
        ensure(flags <= MOVE, Error::INVALID_VALUE)?;
        let objects = &mut driver.graphs.user_objects;
        objects.retain(graph, object, count)?;
        if flags != MOVE {
            return Ok(());
        }
        objects.release(PROGRAM, object, count).or_else(|error| objects.release(graph, object, count).and(Err(error)))
    }

    [cuGraphReleaseUserObject 11030] fn(driver, graph: Handle, object: Handle, count: u32) {
        driver.graphs.graph(graph)?;
        driver.graphs.user_objects.release(graph, object, count)
    }
}
