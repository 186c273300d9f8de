//! Modules, which belong to a context, and libraries, which get a module in each context that uses them.

use super::image::{Image, Kernel, read_file};
use crate::memory::{region::Kind, space::WIDE};
use crate::prelude::*;

struct Module {
    context: Handle,
    image: Rc<Image>,
    library: Option<Handle>,
    /// The address of each global, once the module is resident.
    globals: Option<Vec<u64>>,
}

#[derive(Default)]
pub struct Code {
    modules: BTreeMap<Handle, Module>,
    libraries: BTreeMap<Handle, Rc<Image>>,
    /// Each `CUfunction` with its module, and each `CUkernel` with its library.
    functions: BTreeMap<Handle, (Handle, Rc<Kernel>)>,
    /// The handles of `functions`, by owner and kernel.
    handles: BTreeMap<(Handle, *const Kernel), Handle>,
}

impl Code {
    pub fn drop_modules_of(&mut self, context: Handle) {
        self.modules.retain(|_, module| module.context != context);
        self.drop_orphans();
    }

    fn drop_orphans(&mut self) {
        self.functions.retain(|_, (owner, _)| {
            self.modules.contains_key(owner) || self.libraries.contains_key(owner)
        });
        self.handles
            .retain(|_, handle| self.functions.contains_key(handle));
    }

    fn module(&self, handle: Handle) -> Result<&Module> {
        self.modules.get(&handle).ok_or(Error::INVALID_HANDLE)
    }

    fn library(&self, handle: Handle) -> Result<Rc<Image>> {
        self.libraries
            .get(&handle)
            .cloned()
            .ok_or(Error::INVALID_HANDLE)
    }

    pub fn kernel(&self, function: Handle) -> Result<Rc<Kernel>> {
        Ok(self.function(function)?.1)
    }

    /// The owner and the kernel.
    fn function(&self, handle: Handle) -> Result<(Handle, Rc<Kernel>)> {
        self.functions
            .get(&handle)
            .cloned()
            .ok_or(Error::INVALID_HANDLE)
    }

    fn find_function(&mut self, owner: Handle, image: &Image, name: &[u8]) -> Result<Handle> {
        let kernel = image.kernel(name)?;
        let handle = self.handles.entry((owner, Rc::as_ptr(&kernel)));
        Ok(*handle.or_insert_with(|| register(&mut self.functions, (owner, kernel))))
    }

    fn list_functions(
        &mut self,
        out: Out<Handle>,
        room: u32,
        owner: Handle,
        image: &Image,
    ) -> Result {
        let mut names = image
            .kernel_names()?
            .into_iter()
            .take(room as usize)
            .enumerate();
        names.try_for_each(|(index, name)| {
            out.at(index)
                .fill(|| self.find_function(owner, image, name.to_bytes()))
        })
    }
}

impl State {
    /// Takes the module's memory, all or nothing, unless it has it.
    fn make_resident(&mut self, handle: Handle) -> Result {
        let Module {
            context,
            ref image,
            globals: None,
            ..
        } = *self.code.module(handle)?
        else {
            return Ok(());
        };
        let mut addresses = Vec::new();
        for (_, size) in &Rc::clone(image).globals {
            match self.allocate(context, *size, Kind::Internal, &WIDE) {
                Ok(address) => addresses.push(address),
                Err(error) => {
                    addresses
                        .into_iter()
                        .for_each(|address| self.regions.remove(address));
                    return Err(error);
                }
            }
        }
        self.code
            .modules
            .entry(handle)
            .and_modify(|module| module.globals = Some(addresses));
        Ok(())
    }

    fn load_module(
        &mut self,
        context: Handle,
        image: Rc<Image>,
        library: Option<Handle>,
    ) -> Result<Handle> {
        let context = self.context(context)?.header.handle();
        let handle = register(
            &mut self.code.modules,
            Module {
                context,
                image,
                library,
                globals: None,
            },
        );
        if !settings().lazy_loading {
            self.make_resident(handle)
                .inspect_err(|_| drop(self.code.modules.remove(&handle)))?;
        }
        Ok(handle)
    }

    fn module_of_library(&mut self, library: Handle, context: Handle) -> Result<Handle> {
        let (image, context) = (
            self.code.library(library)?,
            self.context(context)?.header.handle(),
        );
        let is_it = |module: &Module| module.library == Some(library) && module.context == context;
        let loaded = self
            .code
            .modules
            .iter()
            .find(|(_, module)| is_it(module))
            .map(|(handle, _)| *handle);
        loaded.map_or_else(|| self.load_module(context, image, Some(library)), Ok)
    }

    fn module_function(&mut self, module: Handle, name: &[u8]) -> Result<Handle> {
        let image = Rc::clone(&self.code.module(module)?.image);
        let function = self.code.find_function(module, &image, name)?;
        self.make_resident(module).map(|()| function)
    }

    /// Loads a function or a library's kernel for a launch in `context`.
    pub fn launchable(&mut self, function: Handle, context: Handle) -> Result<Rc<Kernel>> {
        let (owner, entry) = self.code.function(function)?;
        let is_kernel = self.code.libraries.contains_key(&owner);
        let module = if is_kernel {
            self.module_of_library(owner, context)?
        } else {
            owner
        };
        ensure(
            self.code.module(module)?.context == context,
            Error::INVALID_HANDLE,
        )?;
        self.make_resident(module).map(|()| entry)
    }

    fn get_global(
        &mut self,
        address: Out<u64>,
        size: Out<u64>,
        module: Handle,
        name: In<c_char>,
    ) -> Result {
        let (name, globals) = (name.text()?, &self.code.module(module)?.image.globals);
        let index = globals
            .iter()
            .position(|global| global.0 == name)
            .ok_or(Error::NOT_FOUND)?;
        size.offer(globals[index].1);
        self.make_resident(module)?;
        address.offer(
            self.code
                .module(module)?
                .globals
                .as_ref()
                .map_or(0, |addresses| addresses[index]),
        );
        Ok(())
    }
}

impl Driver {
    fn unload_module(&mut self, handle: Handle) -> Result {
        let context = self.code.module(handle)?.context;
        self.wait_for_context(context);
        let module = self
            .code
            .modules
            .remove(&handle)
            .ok_or(Error::INVALID_HANDLE)?;
        module
            .globals
            .into_iter()
            .flatten()
            .for_each(|address| self.free_now(address, "unloading a module"));
        self.code.drop_orphans();
        Ok(())
    }

    /// Unless loading is lazy, the library takes its memory in every context that exists.
    fn load_library(&mut self, image: Rc<Image>) -> Result<Handle> {
        let library = register(&mut self.code.libraries, image);
        let contexts: Vec<Handle> = self.contexts.keys().copied().collect();
        let loaded = contexts
            .into_iter()
            .try_for_each(|context| self.module_of_library(library, context).map(drop));
        loaded
            .map(|()| library)
            .or_else(|error| self.unload_library(library).and(Err(error)))
    }

    fn unload_library(&mut self, library: Handle) -> Result {
        self.code
            .libraries
            .remove(&library)
            .ok_or(Error::INVALID_HANDLE)?;
        self.code.drop_orphans();
        let modules = self
            .code
            .modules
            .iter()
            .filter(|(_, module)| module.library == Some(library));
        let modules: Vec<Handle> = modules.map(|(handle, _)| *handle).collect();
        modules
            .into_iter()
            .try_for_each(|module| self.unload_module(module))
    }
}

entries! { locked:
    [cuModuleLoadData 2000, cuModuleLoadDataEx 2010, cuModuleLoadFatBinary 2000]
    fn(driver, out: Out<Handle>, source: In<u8>) {
        driver.current()?;
        out.fill(|| driver.load_module(0, Image::at(source)?, None))
    }

    [cuModuleLoad 2000] fn(driver, out: Out<Handle>, path: In<c_char>) {
        out.fill(|| driver.load_module(0, Image::parse(&read_file(path)?)?, None))
    }

    [cuModuleUnload 2000] fn(driver, module: Handle) {
        ensure(driver.code.module(module)?.library.is_none(), Error::NOT_PERMITTED)?;
        driver.unload_module(module)
    }

    [cuModuleGetFunction 2000] fn(driver, out: Out<Handle>, module: Handle, name: In<c_char>) {
        out.fill(|| driver.module_function(module, name.text()?.as_bytes()))
    }

    [cuModuleGetGlobal_v2 3020] fn(driver, address: Out<u64>, size: Out<u64>, module: Handle, name: In<c_char>) {
        driver.get_global(address, size, module, name)
    }

    [cuModuleGetFunctionCount 12040] fn(driver, out: Out<u32>, module: Handle) {
        out.set(driver.code.module(module)?.image.kernel_names()?.len() as u32)
    }

    [cuModuleEnumerateFunctions 12040] fn(driver, out: Out<Handle>, room: u32, module: Handle) {
        let image = Rc::clone(&driver.code.module(module)?.image);
        driver.code.list_functions(out, room, module, &image)
    }

    [cuLibraryGetKernelCount 12040] fn(driver, out: Out<u32>, library: Handle) {
        out.set(driver.code.library(library)?.kernel_names()?.len() as u32)
    }

    [cuLibraryEnumerateKernels 12040] fn(driver, out: Out<Handle>, room: u32, library: Handle) {
        let image = driver.code.library(library)?;
        driver.code.list_functions(out, room, library, &image)
    }

    [cuFuncIsLoaded 12040] fn(driver, out: Out<u32>, function: Handle) {
        let (module, _) = driver.code.function(function)?;
        out.set(driver.code.module(module)?.globals.is_some().into())
    }

    [cuModuleGetLoadingMode 11070] fn(_, out: Out<u32>) {
        out.set(1 + u32::from(settings().lazy_loading))
    }

    [cuFuncLoad 12040] fn(driver, function: Handle) {
        let context = driver.current()?;
        driver.launchable(function, context).map(drop)
    }

    [cuFuncGetModule 11000, cuKernelGetLibrary 12050] fn(driver, out: Out<Handle>, function: Handle) {
        out.set(driver.code.function(function)?.0)
    }

    [cuLibraryLoadData 12000] fn(driver, out: Out<Handle>, source: In<u8>) {
        out.fill(|| driver.load_library(Image::at(source)?))
    }

    [cuLibraryLoadFromFile 12000] fn(driver, out: Out<Handle>, path: In<c_char>) {
        out.fill(|| driver.load_library(Image::parse(&read_file(path)?)?))
    }

    [cuLibraryUnload 12000] fn(driver, library: Handle) {
        driver.unload_library(library)
    }

    [cuLibraryGetKernel 12000] fn(driver, out: Out<Handle>, library: Handle, name: In<c_char>) {
        let image = driver.code.library(library)?;
        out.fill(|| driver.code.find_function(library, &image, name.text()?.as_bytes()))
    }

    [cuLibraryGetModule 12000] fn(driver, out: Out<Handle>, library: Handle) {
        out.fill(|| driver.module_of_library(library, 0))
    }

    [cuLibraryGetGlobal 12000] fn(driver, address: Out<u64>, size: Out<u64>, library: Handle, name: In<c_char>) {
        let module = driver.module_of_library(library, 0)?;
        driver.get_global(address, size, module, name)
    }

    [cuKernelGetFunction 12000] fn(driver, out: Out<Handle>, kernel: Handle) {
        let (library, entry) = driver.code.function(kernel)?;
        let module = driver.module_of_library(library, 0)?;
        out.fill(|| driver.module_function(module, entry.name.to_bytes()))
    }
}
