//! From a [`Profile`] to pprof's tables.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use super::messages::{self, Function, Label, Line, Location, Mapping, Sample, ValueType};
use super::symbols::{Call, Symbols};
use super::{Estimate, Holder, Profile, own_frames};

/// No system has smaller pages.
const PAGE: u64 = 4096;
/// Stands for the stack of a sample that has none.
const NO_STACK: &str = "[no stack]";

pub(super) fn pprof(profile: &Profile, interval: usize) -> io::Result<Vec<u8>> {
    let addresses = profile.holders.keys().flat_map(|holder| &holder.frames);
    let symbols = Symbols::of(addresses.copied());
    let mut tables = Tables::default();
    tables.text("");
    tables.out.sample_type = vec![
        tables.value_type("inuse_objects", "count"),
        tables.value_type("inuse_space", "bytes"),
    ];
    tables.out.period_type = Some(tables.value_type("space", "bytes"));
    tables.out.period = i64::try_from(interval).unwrap_or(i64::MAX);
    let time = profile.taken_at.duration_since(UNIX_EPOCH);
    tables.out.time_nanos = time.unwrap_or_default().as_nanos() as i64;
    if !profile.name.is_empty() {
        tables.out.comment = vec![tables.text(&format!("Heap: {}", profile.name))];
    }
    tables.add_mappings(&symbols);
    for (holder, estimate) in &profile.holders {
        tables.add_sample(holder, estimate, &symbols);
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&tables.out.encode_to_vec())?;
    gzip.finish()
}

/// The message, and the ids of what it has so far.
#[derive(Default)]
struct Tables {
    out: messages::Profile,
    texts: HashMap<String, i64>,
    functions: HashMap<(i64, i64), u64>,
    /// By address, and by how many of its calls are left out.
    locations: HashMap<(usize, usize), u64>,
    mappings: HashMap<usize, u64>,
}

impl Tables {
    fn text(&mut self, text: &str) -> i64 {
        *self.texts.entry(text.to_owned()).or_insert_with(|| {
            self.out.string_table.push(text.to_owned());
            self.out.string_table.len() as i64 - 1
        })
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType {
            kind: self.text(kind),
            unit: self.text(unit),
        }
    }

    /// Each covers the pages of one file that the stacks use. The lowest is the main program's.
    fn add_mappings(&mut self, symbols: &Symbols) {
        for (&address, site) in &symbols.sites {
            let Some((index, offset)) = site.place else {
                continue;
            };
            let (address, module) = (address as u64, &symbols.modules[index]);
            if !self.mappings.contains_key(&index) {
                let mapping = Mapping {
                    id: self.out.mapping.len() as u64 + 1,
                    memory_start: address - address % PAGE,
                    file_offset: offset - offset % PAGE,
                    filename: self.text(&module.path.to_string_lossy()),
                    build_id: self.text(&module.build_id),
                    ..Mapping::default()
                };
                self.mappings.insert(index, mapping.id);
                self.out.mapping.push(mapping);
            }
            let mapping = &mut self.out.mapping[self.mappings[&index] as usize - 1];
            mapping.memory_limit = (address + 1).next_multiple_of(PAGE);
            mapping.has_functions |= !site.calls.is_empty();
        }
    }

    fn add_sample(&mut self, holder: &Holder, estimate: &Estimate, symbols: &Symbols) {
        let sites = Vec::from_iter(holder.frames.iter().map(|at| &symbols.sites[at]));
        let (own_sites, mut own_calls) = own_frames::count(&sites);
        let mut location_id = Vec::new();
        for (&address, site) in holder.frames.iter().zip(sites).skip(own_sites) {
            let mapping_id = site.place.map_or(0, |(index, _)| self.mappings[&index]);
            let calls = &site.calls[own_calls..];
            location_id.push(self.location((address, own_calls), mapping_id, calls));
            own_calls = 0;
        }
        if location_id.is_empty() {
            let call = Call {
                function: NO_STACK.to_owned(),
                file: String::new(),
                line: 0,
            };
            location_id.push(self.location((0, usize::MAX), 0, &[call]));
        }
        let label = Label {
            key: self.text("kind"),
            text: self.text(if holder.has_chunks { "arena" } else { "block" }),
        };
        self.out.sample.push(Sample {
            location_id,
            value: [estimate.blocks, estimate.bytes]
                .map(|value| value.round() as i64)
                .into(),
            label: vec![label],
        });
    }

    fn location(&mut self, key: (usize, usize), mapping_id: u64, calls: &[Call]) -> u64 {
        if let Some(&id) = self.locations.get(&key) {
            return id;
        }
        let id = self.out.location.len() as u64 + 1;
        let line = calls.iter().map(|call| self.line(call)).collect();
        self.out.location.push(Location {
            id,
            mapping_id,
            address: key.0 as u64,
            line,
        });
        self.locations.insert(key, id);
        id
    }

    fn line(&mut self, call: &Call) -> Line {
        let (name, filename) = (self.text(&call.function), self.text(&call.file));
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.out.function.len() as u64 + 1;
            self.out.function.push(Function { id, name, filename });
            id
        });
        Line {
            function_id,
            line: call.line.into(),
        }
    }
}
