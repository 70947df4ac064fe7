"""Korean particles, which are written as part of the noun that they follow."""

import re
from typing import NamedTuple

_SYLLABLES = re.compile("[가-힣]{2,}")
_FINALS = 28
"""Unicode orders the syllables so that each with no final consonant is followed by 27 with one."""
_FINAL_RIEUL = 8

_AFTER_CONSONANT = "이 을 은 과 으로 으로는 으로서 으로써 으로부터 과는 과의 이나 이란 이랑 이다"
_AFTER_VOWEL = "가 를 는 와 로 로는 로서 로써 로부터 와는 와의 나 란 랑"
_AFTER_ANY = """의 도 만 에 에는 에도 에서 에서는 에서도 에서의 에게 에게는 에게서 한테 께서 까지
    부터 보다 처럼 마다 조차 밖에 입니다 들 들이 들을 들은 들의 들과 들도 들에 들에게"""
_COMMON_WORD_ENDS = frozenset("이가과와로나란랑의도만들")
"""Particles that also end many nouns, such as `회의` and `지도`."""


class Noun(NamedTuple):
    """What remains of a word without its particle."""

    text: str
    is_certain: bool
    """Whether the syllables that were removed are hardly ever part of a noun."""


def strip_particle(word: str) -> Noun | None:
    """Return a word without its longest particle, or None if it cannot end in one."""
    if _SYLLABLES.fullmatch(word):
        for end in range(max(1, len(word) - 4), len(word)):
            if word[end:] in _particles_after(word[end - 1]):
                return Noun(word[:end], word[end:] not in _COMMON_WORD_ENDS)
    return None


def bigrams_with_particles(syllable: str) -> list[str]:
    """Return the bigrams that start a noun of one syllable with each of its particles."""
    return sorted({syllable + particle[0] for particle in _particles_after(syllable)})


def _particles_after(syllable: str) -> list[str]:
    """Return the particles in the forms that agree with the syllable's last sound."""
    final = (ord(syllable) - ord("가")) % _FINALS
    particles = f"{_AFTER_ANY} {_AFTER_CONSONANT if final else _AFTER_VOWEL}".split()
    if final == _FINAL_RIEUL:
        return [particle.removeprefix("으") for particle in particles]
    return particles
