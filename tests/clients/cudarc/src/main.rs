//! The routine of `../drive.py` for the cudarc crate, which allocates from the default
//! stream-ordered pool.

use std::error::Error;

use cudarc::driver::{CudaContext, result};

const BLOCK: usize = 64 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let ceiling: usize = std::env::args().nth(1).ok_or("how many bytes?")?.parse()?;
    let stream = CudaContext::new(0)?.default_stream();
    let numbers: Vec<u32> = (0..1000).collect();
    let sum: u32 = stream
        .clone_dtoh(&stream.clone_htod(&numbers)?)?
        .iter()
        .sum();

    // SAFETY: the blocks' undefined contents are never read.
    let allocate = || unsafe { stream.alloc::<u8>(BLOCK) };
    let mut blocks = Vec::new();
    let refusal = (0..ceiling.div_ceil(BLOCK))
        .try_for_each(|_| allocate().map(|block| blocks.push(block)))
        .err();
    let held = blocks.len() * BLOCK;
    drop(blocks);
    stream.synchronize()?;
    allocate()?;

    let report = serde_json::json!({
        "result": sum,
        "total": result::mem_get_info()?.1,
        "held": held,
        "refusal": refusal.map(|error| format!("{error:?}")),
    });
    println!("{report}");
    Ok(())
}
