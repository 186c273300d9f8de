//! The linker. Nothing is compiled: its output is its PTX inputs in a row, or else its last input of machine code.

use super::image::{Image, is_machine_code, read_file};
use crate::prelude::*;

/// The output so far. Text has no terminator until it is complete.
#[derive(Default)]
pub struct Link(Vec<u8>);

impl State {
    fn link(&mut self, handle: Handle) -> Result<&mut Vec<u8>> {
        Ok(&mut self.links.get_mut(&handle).ok_or(Error::INVALID_HANDLE)?.0)
    }

    fn add_to_link(&mut self, handle: Handle, input: Vec<u8>) -> Result {
        let output = self.link(handle)?;
        Image::parse(&input)?;
        if is_machine_code(&input) {
            *output = input;
        } else if !is_machine_code(output) {
            output.extend(input.into_iter().filter(|byte| *byte != 0).chain([b'\n']));
        }
        Ok(())
    }
}

entries! { locked:
    [cuLinkCreate 5050, cuLinkCreate_v2 6050] fn(driver, _: u32, _: usize, _: usize, out: Out<Handle>) {
        driver.current()?;
        out.fill(|| Ok(register(&mut driver.links, Link::default())))
    }

    [cuLinkAddData 5050, cuLinkAddData_v2 6050] fn(driver, link: Handle, _: u32, data: In<u8>, size: usize) {
        driver.add_to_link(link, data.list(size)?)
    }

    [cuLinkAddFile 5050, cuLinkAddFile_v2 6050] fn(driver, link: Handle, _: u32, path: In<c_char>) {
        driver.add_to_link(link, read_file(path)?)
    }

    [cuLinkComplete 5050] fn(driver, link: Handle, image: Out<*const u8>, size: Out<usize>) {
        let output = driver.link(link)?;
        if output.last() != Some(&0) {
            output.push(0);
        }
        size.offer(output.len());
        image.set(output.as_ptr())
    }

    [cuLinkDestroy 5050] fn(driver, link: Handle) {
        driver.links.remove(&link).map(drop).ok_or(Error::INVALID_HANDLE)
    }
}
