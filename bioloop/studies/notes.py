"""An operator's notes: those kept with the culture, and those typed during a session."""

from bioloop.calibration.profile import Profile
from bioloop.record.session import Session


def notes_on(session: Session) -> list[str]:
    """Each with its time. The culture's are missing where this machine lacks its profile."""
    profile = Profile.find(culture) if (culture := session.manifest["culture"]) else None
    kept = [entry for entry in (profile.history() if profile else []) if entry.kind == "note"]
    typed = session.events_of("note").to_pylist()
    return [f"{note.time[:19].replace('T', ' ')} UTC: {note.text}" for note in kept] + [
        f"{note['time_s']:.1f} s into the record: {note['detail']}" for note in typed
    ]
