//! The program and the shared libraries that are loaded, read from their ELF headers in memory.

use crate::dl::{Function, SharedLibrary};
use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, PT_DYNAMIC, PT_LOAD, dl_phdr_info};
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::slice;

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The relocations that store a symbol's address: `JUMP_SLOT`, `GLOB_DAT`, and the one for data.
const ADDRESS_RELOCATIONS: [u32; 3] = match cfg!(target_arch = "x86_64") {
    true => [7, 6, 1],
    false => [1026, 1025, 257],
};

/// A loaded object. One is only lent to a closure, while the loader can neither add nor remove any.
/// That closure must not call `dlopen` or `dlsym`, whose lock comes first.
pub struct Object<'a>(&'a dl_phdr_info);

/// A word in which the loader stores the address of another object's symbol.
pub struct Import<'a> {
    pub name: &'a CStr,
    pub slot: *mut usize,
}

/// Visits the objects of the caller's namespace in the order of their loading, until `visit` answers.
pub fn find_map<T>(mut visit: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        unsafe { (*step.cast::<Step>())(&Object(&*info)).into() }
    }
    let mut found = None;
    let mut step: Step = &mut |object| {
        found = visit(object);
        found.is_some()
    };
    // SAFETY: `each` takes a `Step`.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut step).cast()) };
    found
}

/// Lends all the objects at once, in the order of their loading.
pub fn with_all(mut visit: impl FnMut(&[Object])) {
    find_map(|_| {
        let mut all = Vec::new();
        find_map(|object| {
            all.push(*object.0);
            None::<()>
        });
        visit(&all.iter().map(Object).collect::<Vec<_>>());
        Some(())
    });
}

/// Asks `question` of the object that `address` lies in.
pub fn at<T>(address: usize, question: impl Fn(&Object) -> Option<T>) -> Option<T> {
    find_map(|object| object.contains(address).then(|| question(object)))?
}

/// Opens the object that `function` lies in, if `accept` agrees.
pub fn open_at(function: Function, accept: impl Fn(&Object) -> bool) -> Option<SharedLibrary> {
    let path = |object: &Object| accept(object).then(|| object.path().to_owned());
    SharedLibrary::if_loaded(&at(function.addr().get(), path)?)
}

impl Object<'_> {
    /// What the loader has added to the addresses in the file.
    pub fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// How many objects the process has ever loaded.
    pub fn total_loads(&self) -> u64 {
        self.0.dlpi_adds
    }

    /// It is empty for the program itself.
    pub fn path(&self) -> &CStr {
        // SAFETY: glibc gives every object a name.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    /// Whether its file name or its soname starts with `prefix`.
    pub fn is_named(&self, prefix: &str) -> bool {
        self.names().any(|name| name.starts_with(prefix.as_bytes()))
    }

    /// The positions in `all` of the libraries that it links, in the order in which it names them.
    pub fn dependencies(&self, all: &[Object]) -> impl Iterator<Item = usize> {
        let needed = self.entries(DT_NEEDED).filter_map(|at| self.string(at));
        needed.filter_map(|needed| {
            let is_needed = |name| name == needed.to_bytes();
            (all.iter()).position(|other| other.path() == needed || other.names().any(is_needed))
        })
    }

    /// Whether it links a library whose name starts with `prefix`.
    pub fn needs(&self, prefix: &str) -> bool {
        let mut needed = self.entries(DT_NEEDED).filter_map(|at| self.string(at));
        needed.any(|name| name.to_bytes().starts_with(prefix.as_bytes()))
    }

    /// Whether it exports a symbol of this name.
    pub fn defines(&self, name: &CStr) -> bool {
        self.symbols_like(name).unwrap_or_default().any(|index| {
            let symbol = self.symbol(index).filter(|symbol| symbol.st_shndx != 0);
            symbol.and_then(|symbol| self.string(symbol.st_name as usize)) == Some(name)
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(PT_LOAD).any(|range| range.contains(&address))
    }

    /// Whether the two are copies of one file: they have the same layout and the same build id.
    pub fn is_same_build(&self, other: &Object) -> bool {
        let layout = |header: &Elf64_Phdr| (header.p_vaddr, header.p_memsz);
        let notes = |range: Range<usize>| {
            // SAFETY: the notes of a shared library lie in a segment that is loaded.
            unsafe { slice::from_raw_parts(range.start as *const u8, range.len()) }
        };
        (self.headers().iter().map(layout)).eq(other.headers().iter().map(layout))
            && (self.segments(libc::PT_NOTE).map(notes))
                .eq(other.segments(libc::PT_NOTE).map(notes))
    }

    /// The addresses of each segment of one kind.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        let headers = self.headers().iter();
        (headers.filter(move |header| header.p_type == kind)).map(|header| self.range(header))
    }

    /// The imports in its data segments, which leaves out those of code that is not position-independent.
    pub fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)];
        let relocations = tables.into_iter().filter_map(|(table, size)| {
            let count = self.dynamic(size)? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has applied this table, so it is in memory and has this size.
            Some(unsafe { slice::from_raw_parts(self.table::<Elf64_Rela>(table)?, count) })
        });
        let import = |relocation: &Elf64_Rela| {
            let (index, kind) = ((relocation.r_info >> 32) as usize, relocation.r_info as u32);
            if !ADDRESS_RELOCATIONS.contains(&kind) || relocation.r_addend != 0 {
                return None;
            }
            let symbol = self.symbol(index)?;
            let slot = self.base().wrapping_add(relocation.r_offset as usize);
            let holds_slot = |header: &Elf64_Phdr| {
                header.p_flags & libc::PF_W != 0 && self.range(header).contains(&slot)
            };
            let name = self.string(symbol.st_name as usize)?;
            let slot = slot as *mut usize;
            (symbol.st_shndx == 0 && slot.is_aligned() && self.headers().iter().any(holds_slot))
                .then_some(Import { name, slot })
        };
        relocations.flatten().filter_map(import)
    }

    fn names(&self) -> impl Iterator<Item = &[u8]> {
        let file = self.path().to_bytes().rsplit(|byte| *byte == b'/').next();
        let soname = self.dynamic(DT_SONAME).and_then(|at| self.string(at));
        file.into_iter().chain(soname.map(CStr::to_bytes))
    }

    /// The symbols that may have this name: one chain of the GNU hash table, or else all of them.
    fn symbols_like(&self, name: &CStr) -> Option<Range<usize>> {
        let gnu = self.table::<u32>(DT_GNU_HASH);
        let table = gnu.or_else(|| self.table(DT_HASH))?;
        // SAFETY: every index below is one that the table's own header or chains give.
        let word = |index: usize| unsafe { *table.add(index) } as usize;
        if gnu.is_none() {
            return Some(0..word(1));
        }
        let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add(u32::from(*byte));
        let hash = name.to_bytes().iter().fold(5381, step) as usize;
        let start = word(buckets + hash.checked_rem(bucket_count)?);
        let is_last = |index: &usize| word(buckets + bucket_count + index - first_hashed) & 1 != 0;
        (start != 0).then(|| Some(start..(start..).find(is_last)? + 1))?
    }

    fn symbol(&self, index: usize) -> Option<&Elf64_Sym> {
        // SAFETY: the index comes from the object's own relocations or hash table.
        Some(unsafe { &*self.table::<Elf64_Sym>(DT_SYMTAB)?.add(index) })
    }

    fn headers(&self) -> &[Elf64_Phdr] {
        // SAFETY: the loader describes the headers so.
        unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) }
    }

    fn range(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.base().wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// The values of the dynamic section's entries with this tag.
    fn entries(&self, tag: usize) -> impl Iterator<Item = usize> {
        let section = self.segments(PT_DYNAMIC).flat_map(|range| {
            // SAFETY: the section is loaded, and is an array of tags with their values.
            unsafe { slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16) }
        });
        let entries = section.take_while(|entry| entry[0] != 0);
        entries.filter_map(move |entry| (entry[0] == tag).then_some(entry[1]))
    }

    fn dynamic(&self, tag: usize) -> Option<usize> {
        self.entries(tag).next()
    }

    /// The loader has added the base to such an entry, unless the section is read-only.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.dynamic(tag)?;
        let mut addresses = [value, self.base().wrapping_add(value)].into_iter();
        Some(addresses.find(|address| self.contains(*address))? as *const T)
    }

    fn string(&self, offset: usize) -> Option<&CStr> {
        // SAFETY: the offset comes from the object's own tables, and is that of a C string.
        Some(unsafe { CStr::from_ptr(self.table::<libc::c_char>(DT_STRTAB)?.add(offset)) })
    }
}
