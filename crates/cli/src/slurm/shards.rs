//! Reads what `scontrol` says of shards.

/// A job's part of one GPU, which goes by Slurm's number for it on the node.
#[derive(Debug, PartialEq)]
pub struct Share {
    pub gpu: u32,
    pub percent: f64,
}

impl Share {
    fn new(gpu: u32, held: f64, of: f64) -> Option<Self> {
        let percent = (100.0 * held / of).min(100.0);
        (of > 0.0).then_some(Self { gpu, percent })
    }
}

#[derive(Debug, PartialEq)]
pub enum Allocation<'a> {
    /// `shard:3(0/4,3/8)`, or no shards at all.
    Exact(Vec<Share>),
    /// `shard:3(IDX:1)`: older releases do not say how many shards that GPU has.
    Counted(Count<'a>),
}

/// One entry of a list of resources: `NAME[:KIND]:COUNT[(DETAIL)]`.
#[derive(Debug, PartialEq)]
pub struct Count<'a> {
    kind: Option<&'a str>,
    count: f64,
    detail: &'a str,
}

/// The job's host lists, each with its resources, from `scontrol --details show job`.
pub fn by_nodes<'a>(report: &'a str, job: &str) -> Vec<(&'a str, &'a str)> {
    // The last task of an array has the array's number, for which every task is shown.
    let is_ours = |line: &str| line.starts_with("JobId=") && field(line, "JobId=") == Some(job);
    let record = report.lines().skip_while(|line| !is_ours(line)).skip(1);
    record
        .take_while(|line| !line.starts_with("JobId="))
        .filter(|line| line.trim_start().starts_with("Nodes="))
        .filter_map(|line| field(line, "Nodes=").zip(field(line, "GRES=")))
        .collect()
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_whitespace()
        .find_map(|word| word.strip_prefix(key))
}

/// Returns the entries for one resource, or `None` if one of them cannot be read.
fn counts<'a>(list: &'a str, name: &str) -> Option<Vec<Count<'a>>> {
    let mut is_in_detail = false;
    let entries = list.split(|letter| {
        is_in_detail = letter == '(' || is_in_detail && letter != ')';
        letter == ',' && !is_in_detail
    });
    let read = |entry: &'a str| {
        let (head, detail) = entry.split_once('(').unwrap_or((entry, ""));
        let (kind, count) = head.rsplit_once(':')?;
        // A node's count is shortened when it is a multiple of 1,024.
        let (digits, unit) = count
            .strip_suffix('K')
            .map_or((count, 1.0), |digits| (digits, 1024.0));
        Some(Count {
            kind: kind.split(':').nth(1),
            count: digits.parse::<f64>().ok()? * unit,
            detail: detail.trim_end_matches(')'),
        })
    };
    entries
        .filter(|entry| entry.split([':', '(']).next() == Some(name))
        .map(read)
        .collect()
}

impl<'a> Allocation<'a> {
    pub fn parse(gres: &'a str) -> Option<Self> {
        let mut shares = Vec::new();
        for entry in counts(gres, "shard")? {
            if entry.detail.starts_with("IDX:") {
                return Some(Self::Counted(entry));
            }
            for (gpu, part) in (0..).zip(entry.detail.split(',')) {
                let (held, of) = part.split_once('/')?;
                if held != "0" {
                    shares.push(Share::new(gpu, held.parse().ok()?, of.parse().ok()?)?);
                }
            }
        }
        Some(Self::Exact(shares))
    }
}

impl Count<'_> {
    /// Assumes that the shards in `scontrol show node` are spread evenly over the GPUs of their kind.
    pub fn on_node(&self, report: &str) -> Option<Vec<Share>> {
        let total = |name| {
            let entries = counts(field(report, "Gres=")?, name)?.into_iter();
            let alike = entries.filter(|entry| self.kind.is_none() || entry.kind == self.kind);
            Some(alike.map(|entry| entry.count).sum::<f64>())
        };
        // The releases that use this form give a job its shards from one GPU.
        let gpu = self.detail.strip_prefix("IDX:")?.parse().ok()?;
        let gpus = total("gpu").filter(|gpus| *gpus > 0.0)?;
        Some(vec![Share::new(gpu, self.count * gpus, total("shard")?)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percents(gres: &str, node: &str) -> Option<Vec<(u32, f64)>> {
        let shares = match Allocation::parse(gres)? {
            Allocation::Exact(shares) => shares,
            Allocation::Counted(held) => held.on_node(&format!("NodeName=n\n  Gres={node}\n"))?,
        };
        Some(
            shares
                .iter()
                .map(|share| (share.gpu, share.percent))
                .collect(),
        )
    }

    #[test]
    fn shards_become_a_percentage_of_each_gpu() {
        for (gres, node, expected) in [
            ("shard:2(IDX:1)", "gpu:2,shard:8", vec![(1, 50.0)]),
            (
                "shard:256(IDX:0)",
                "gpu:2(S:0,1),shard:2K(S:0,1)",
                vec![(0, 25.0)],
            ),
            (
                "shard:b:1(IDX:2)",
                "gpu:a:2,gpu:b:1,shard:a:4,shard:b:8",
                vec![(2, 12.5)],
            ),
            (
                "nic:1(IDX:0),shard:a:5(0/4,1/4,4/8)",
                "",
                vec![(1, 25.0), (2, 50.0)],
            ),
            ("gpu:2(IDX:0,1)", "", vec![]),
            ("", "", vec![]),
        ] {
            assert_eq!(percents(gres, node), Some(expected), "{gres}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_not_taken_for_a_job_without_shards() {
        for gres in ["shard(CNT:2)", "shard:2", "shard:2(2/0)", "shard:2(IDX:0)"] {
            assert_eq!(percents(gres, "(null)"), None, "{gres}");
        }
    }

    #[test]
    fn only_the_named_task_of_an_array_is_read() {
        let report = "JobId=8 ArrayJobId=7\n  Nodes=a Mem=0 GRES=x\n\nJobId=7 ArrayJobId=7\n  \
            NumNodes=3\n  Nodes=b[1-2] Mem=0 GRES=y\n  Nodes=c Mem=0 GRES=\n\nJobId=70\n  Nodes=d GRES=z\n";
        assert_eq!(by_nodes(report, "7"), [("b[1-2]", "y"), ("c", "")]);
    }
}
