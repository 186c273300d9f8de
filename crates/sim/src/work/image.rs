//! What a module is loaded from: PTX, which is read, or a cubin or fatbin, which is not.

use super::ptx;
use crate::prelude::*;
use std::cell::RefCell;
use std::ffi::CString;

/// How a cubin, a fatbin and the compiler's wrapper of a fatbin begin.
const MACHINE_CODE: [[u8; 4]; 3] = [
    *b"\x7fELF",
    0xba55_ed50_u32.to_le_bytes(),
    0x4662_43b1_u32.to_le_bytes(),
];

#[derive(Default)]
pub struct Kernel {
    pub name: CString,
    /// The offset and size of each. Those of machine code are unknown.
    pub parameters: Option<Vec<(u64, u64)>>,
    pub stack: u64,
    /// What the program has set, by `CUfunction_attribute`.
    pub attributes: RefCell<BTreeMap<u32, i32>>,
}

#[derive(Default)]
pub struct Image {
    /// By name. Machine code starts with none, and gains each one that is asked for.
    kernels: RefCell<BTreeMap<CString, Rc<Kernel>>>,
    is_machine_code: bool,
    /// The name and size of each.
    pub globals: Vec<(String, u64)>,
}

pub fn is_machine_code(bytes: &[u8]) -> bool {
    MACHINE_CODE.iter().any(|magic| bytes.starts_with(magic))
}

pub fn read_file(path: In<c_char>) -> Result<Vec<u8>> {
    std::fs::read(path.text()?).map_err(|_| Error::FILE_NOT_FOUND)
}

impl Image {
    pub fn parse(bytes: &[u8]) -> Result<Rc<Self>> {
        if is_machine_code(bytes) {
            return Ok(Rc::new(Self {
                is_machine_code: true,
                ..Self::default()
            }));
        }
        let (kernels, globals) = ptx::parse(&String::from_utf8_lossy(bytes))?;
        let named = kernels
            .into_iter()
            .map(|kernel| (kernel.name.clone(), Rc::new(kernel)));
        Ok(Rc::new(Self {
            kernels: RefCell::new(named.collect()),
            is_machine_code: false,
            globals,
        }))
    }

    /// The API gives no length. PTX ends at a zero byte, and no magic number of machine code holds one.
    pub fn at(source: In<u8>) -> Result<Rc<Self>> {
        source.get()?;
        let bytes = (0..).map_while(|index| source.nth(index).ok().filter(|byte| *byte != 0));
        Self::parse(&bytes.collect::<Vec<_>>())
    }

    pub fn kernel(&self, name: &[u8]) -> Result<Rc<Kernel>> {
        let name = CString::new(name).map_err(|_| Error::NOT_FOUND)?;
        let mut kernels = self.kernels.borrow_mut();
        ensure(
            self.is_machine_code || kernels.contains_key(&name),
            Error::NOT_FOUND,
        )?;
        let unread = |name: &CString| {
            Rc::new(Kernel {
                name: name.clone(),
                ..Kernel::default()
            })
        };
        Ok(Rc::clone(kernels.entry(name).or_insert_with_key(unread)))
    }

    pub fn kernel_names(&self) -> Result<Vec<CString>> {
        ensure(!self.is_machine_code, Error::NOT_SUPPORTED)?;
        Ok(self.kernels.borrow().keys().cloned().collect())
    }
}
