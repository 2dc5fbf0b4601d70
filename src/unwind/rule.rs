//! How to get from a frame's registers to its caller's.

use gimli::{
    CfaRule, Encoding, EndianSlice, Evaluation, EvaluationResult, EvaluationStorage, Format,
    Location, NativeEndian, Piece, RegisterRule, UnwindExpression, Value,
};

use super::machine::{ADDRESS_MASK, Registers};
use super::stack::Stack;

pub(super) type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// An expression may loop.
const MOST_OPERATIONS: u32 = 64;

/// The part of a row of an unwind table that a walk needs.
#[derive(Clone)]
pub(super) struct Rule {
    /// The *canonical frame address*, which is the caller's stack pointer.
    pub(super) base: CfaRule<usize>,
    pub(super) frame: RegisterRule<usize>,
    pub(super) return_address: RegisterRule<usize>,
    /// Whether the "caller" is code that a signal interrupted.
    pub(super) is_signal: bool,
}

impl Rule {
    /// Whether [`Self::apply`] needs the section.
    pub(super) fn has_expression(&self) -> bool {
        let is_one = |rule: &_| {
            matches!(
                rule,
                RegisterRule::Expression(_) | RegisterRule::ValExpression(_)
            )
        };
        matches!(self.base, CfaRule::Expression(_))
            || is_one(&self.frame)
            || is_one(&self.return_address)
    }

    /// The caller's registers. `section` is the `.eh_frame` that the rule came from.
    pub(super) fn apply(
        &self,
        section: &[u8],
        now: &Registers,
        stack: &mut Stack,
    ) -> Option<Registers> {
        let base = match &self.base {
            CfaRule::RegisterAndOffset { register, offset } => {
                now.get(*register)?.wrapping_add(*offset as usize)
            }
            CfaRule::Expression(code) => evaluate(code, section, None, now, stack)?,
        };
        let mut restore = |rule: &RegisterRule<usize>| match rule {
            RegisterRule::Offset(offset) => stack.read(base.wrapping_add(*offset as usize)),
            RegisterRule::ValOffset(offset) => Some(base.wrapping_add(*offset as usize)),
            RegisterRule::Register(other) => now.get(*other),
            RegisterRule::Expression(code) => {
                let address = evaluate(code, section, Some(base), now, stack)?;
                stack.read(address)
            }
            RegisterRule::ValExpression(code) => evaluate(code, section, Some(base), now, stack),
            _ => None,
        };
        let frame = restore(&self.frame).unwrap_or(now.frame);
        let resumes_at = restore(&self.return_address)? & ADDRESS_MASK;
        // A call may be its function's last instruction, so look inside it and not after it.
        let code = resumes_at.checked_sub(usize::from(!self.is_signal))?;
        ((code, base) != (now.code, now.stack)).then_some(Registers {
            code,
            stack: base,
            frame,
        })
    }
}

struct Fixed;

impl<'a> EvaluationStorage<Bytes<'a>> for Fixed {
    type Stack = [Value; 16];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 1];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// Signal frames, realigned frames and coroutines' first frames are described by expressions.
#[cold]
fn evaluate(
    code: &UnwindExpression<usize>,
    section: &[u8],
    base: Option<usize>,
    now: &Registers,
    stack: &mut Stack,
) -> Option<usize> {
    let encoding = Encoding {
        address_size: size_of::<usize>() as u8,
        format: Format::Dwarf32,
        version: 4,
    };
    let code = section.get(code.offset..)?.get(..code.length)?;
    let mut evaluation = Evaluation::<_, Fixed>::new_in(Bytes::new(code, NativeEndian), encoding);
    evaluation.set_max_iterations(MOST_OPERATIONS);
    if let Some(base) = base {
        evaluation.set_initial_value(base as u64);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(now.get(register)? as u64))
            }
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => {
                evaluation.resume_with_memory(Value::Generic(stack.read(address as usize)? as u64))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address as usize),
        _ => None,
    }
}
