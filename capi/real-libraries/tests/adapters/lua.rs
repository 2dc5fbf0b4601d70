use std::ffi::{CStr, c_int};

use mlua_sys::*;
use tenure::ffi::{self, lua};
use tenure::{Checks, Heap};

use crate::{assert_empty, limited};

struct Lua(*mut lua_State);

impl Lua {
    /// The caller drops this before `heap`.
    fn new(heap: &Heap) -> Self {
        // SAFETY: the heap outlives the state, which is checked for null.
        unsafe {
            let state = lua_newstate(lua::alloc, ffi::context(heap));
            assert!(!state.is_null());
            luaL_openlibs(state);
            Self(state)
        }
    }

    /// The integer that `script` returns, or the status of its failure.
    fn run(&self, script: &CStr) -> Result<i64, c_int> {
        // SAFETY: the state is live, and both calls catch Lua's errors.
        unsafe {
            assert_eq!(luaL_loadstring(self.0, script.as_ptr()), LUA_OK);
            let status = lua_pcall(self.0, 0, 1, 0);
            let result = lua_tointeger(self.0, -1);
            lua_pop(self.0, 1);
            (status == LUA_OK).then_some(result).ok_or(status)
        }
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: the state is live, and is not used again.
        unsafe { lua_close(self.0) }
    }
}

const WORDS: &CStr = c"words = {}
    for n = 1, 9999 do words[n] = 'word ' .. n end
    return #table.concat(words)";

/// Five letters for each word, and the digits of 1 to 9999.
const LETTERS: i64 = 5 * 9999 + 9 + 2 * 90 + 3 * 900 + 4 * 9000;

#[test]
fn a_script_runs_in_the_heap() {
    let heap = Heap::builder().checks(Checks::Full).build().unwrap();
    let lua = Lua::new(&heap);
    assert_eq!(lua.run(WORDS), Ok(LETTERS));
    let counted = lua
        .run(c"return collectgarbage('count') * 1024 // 1")
        .unwrap();
    assert!(heap.stats().live_blocks > 9999);
    assert!(heap.stats().live_bytes as i64 >= counted);
    drop(lua);
    assert_empty(&heap);
}

#[test]
fn a_limit_becomes_lua_errmem_and_the_state_lives_on() {
    let heap = limited(4 << 20);
    let lua = Lua::new(&heap);
    let greedy = c"local t = {} while true do t[#t + 1] = ('x'):rep(500) .. #t end";
    assert_eq!(lua.run(greedy), Err(LUA_ERRMEM));
    assert!(heap.stats().peak_held_bytes <= 4 << 20);
    assert_eq!(lua.run(WORDS), Ok(LETTERS));
    drop(lua);
    assert_empty(&heap);
}
