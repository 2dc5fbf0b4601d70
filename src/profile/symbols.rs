//! From addresses to files, functions and lines, with blazesym. Nothing is kept between reports.

use std::collections::BTreeMap;
use std::path::PathBuf;

use blazesym::Pid;
use blazesym::normalize::Normalizer;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

/// What is known of an address.
#[derive(Default)]
pub(super) struct Site {
    /// An index into [`Symbols::modules`], and the offset in that file.
    pub(super) place: Option<(usize, u64)>,
    /// The inlined calls, innermost first, and then the function that has the code.
    pub(super) calls: Vec<Call>,
}

pub(super) struct Call {
    pub(super) function: String,
    /// Empty, and the line zero, without debug information.
    pub(super) file: String,
    pub(super) line: u32,
}

#[derive(Default)]
pub(super) struct Module {
    pub(super) path: PathBuf,
    pub(super) build_id: String,
}

pub(super) struct Symbols {
    pub(super) modules: Vec<Module>,
    /// It has every address that was asked for.
    pub(super) sites: BTreeMap<usize, Site>,
}

impl Symbols {
    pub(super) fn of(addresses: impl Iterator<Item = usize>) -> Self {
        let mut sites: BTreeMap<_, _> = addresses.map(|at| (at, Site::default())).collect();
        let addresses: Vec<u64> = sites.keys().map(|&address| address as u64).collect();
        let (normalizer, symbolizer) = (Normalizer::new(), Symbolizer::new());
        let mut modules = Vec::new();
        // Without `/proc`, a profile of addresses is better than none.
        if let Ok(found) = normalizer.normalize_user_addrs(Pid::Slf, &addresses) {
            for (site, &(offset, index)) in sites.values_mut().zip(&found.outputs) {
                if let Some(elf) = found.meta[index].as_elf() {
                    site.place = Some((index, offset));
                    site.calls = calls_at(&symbolizer, &elf.path, offset);
                }
            }
            modules.extend(found.meta.iter().map(|meta| {
                meta.as_elf().map_or_else(Module::default, |elf| Module {
                    path: elf.path.clone(),
                    build_id: hex(elf.build_id.as_deref().unwrap_or_default()),
                })
            }));
        }
        Self { modules, sites }
    }
}

fn hex(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).concat()
}

fn calls_at(symbolizer: &Symbolizer, path: &PathBuf, offset: u64) -> Vec<Call> {
    let look_up = |debug_syms| -> Option<Sym<'_>> {
        let source = Source::Elf(Elf {
            debug_syms,
            ..Elf::new(path)
        });
        let found = symbolizer.symbolize_single(&source, Input::FileOffset(offset));
        found.ok()?.into_sym()
    };
    // Line tables alone give a Rust function no path, but the symbol table does.
    let plain = look_up(false);
    let Some(symbol) = look_up(true).or_else(|| plain.clone()) else {
        return Vec::new();
    };
    let name = plain.map_or_else(|| symbol.name.clone(), |plain| plain.name);
    let call = |function: &str, source: Option<&CodeInfo<'_>>| Call {
        function: function.to_owned(),
        file: source.map_or_else(String::new, |source| source.to_path().display().to_string()),
        line: source.and_then(|source| source.line).unwrap_or(0),
    };
    let inlined = symbol.inlined.iter().rev();
    let inlined = inlined.map(|inlined| call(&inlined.name, inlined.code_info.as_ref()));
    (inlined.chain([call(&name, symbol.code_info.as_deref())])).collect()
}
