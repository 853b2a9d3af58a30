"""Each row of SAME is one answer in many spellings; each row of APART holds answers that all differ."""

# ruff: noqa: E501

import itertools

import pytest

from consensus import Verdict, compare, equivalent, why_unreadable


def table(text):
    return [[cell.strip() for cell in line.split("¦")] for line in text.strip().splitlines()]


SAME = table(r"""
5 ¦ 5.0 ¦ +5 ¦ 05 ¦ 5. ¦ $5$ ¦ \(5\) ¦ \[ 5 \] ¦ $$5$$ ¦ **5** ¦ *5* ¦ `5` ¦ "5" ¦ (5) ¦ {5} ¦ five ¦ Five. ¦ 五 ¦ ５ ¦ = 5
5 ¦ 10/2 ¦ 10÷2 ¦ 2+3 ¦ √25 ¦ |-5| ¦ \left|-5\right| ¦ \mathbf{5} ¦ \text{5} ¦ 5e0 ¦ ∛125 ¦ \sqrt[3]{125} ¦ ³√125 ¦ 25^{1/2} ¦ 25**0.5 ¦ 5。
5 ¦ x = 5 ¦ x=5. ¦ AB=5 ¦ \overline{AB} = 5 ¦ |AB| = 5 ¦ S_{\triangle ABC} = 5 ¦ S△ABC=5 ¦ A'B' = 5 ¦ r_1 = 5 ¦ AB = CD = 5 ¦ AB + CD = 5
5 ¦ The answer is 5. ¦ \text{The answer is } 5 ¦ Answer: 5 ¦ **Answer:** 5 ¦ **Final Answer: 5** ¦ The answer is **5**. ¦ 答案是5 ¦ 答案：5 ¦ AB的长为5 ¦ Area = 5 ¦ Area: 5
5 ¦ The length of AB is 5 ¦ Therefore, AB = 5. ¦ ∴ x = 5 ¦ about 5 ¦ ≈5 ¦ ~5 ¦ AB = \sqrt{3^2+4^2} = \sqrt{25} = 5 ¦ 5 units ¦ 5 sides ¦ The missing side is 5 ¦ The distance between A and B is 5. ¦ \log_2 32
5 cm ¦ 5cm ¦ 5\,\text{cm} ¦ 5\ \mathrm{cm} ¦ 5~\mathrm{~cm} ¦ 5 centimetres ¦ 5 Centimeters ¦ 5厘米 ¦ 五厘米 ¦ 5㎝ ¦ 50 mm ¦ 0.05 m ¦ 5 (cm) ¦ $5$ cm ¦ \boxed{5} cm ¦ **5** cm ¦ 5 cm long
5 cm² ¦ 5cm^2 ¦ 5 cm^{2} ¦ 5cm2 ¦ 5 sq cm ¦ 5 sq. cm ¦ 5 Square Centimeters ¦ 5 centimeters squared ¦ 5平方厘米 ¦ 500 mm² ¦ 5\text{ cm}^2 ¦ 5\mathrm{cm^2} ¦ 5㎠ ¦ 5 square units ¦ 5 units² ¦ 5 {cm}^{2}
2 L ¦ 2000 mL ¦ 2000 cm³ ¦ 2 dm^3 ¦ 2 liters ¦ 2升 ¦ 2000 cubic centimeters ¦ 0.002立方米
1.5 km ¦ 1500 m ¦ 1,500 meters ¦ 1.5千米 ¦ 1.5公里 ¦ 1 km 500 m ¦ 1 km + 500 m ¦ 1½ km ¦ 3/2 km
63 in ¦ 5 ft 3 in ¦ 5.25 feet ¦ 63 inches ¦ 63 in. ¦ 160.02 cm
90 min ¦ 1.5 h ¦ 1.5小时 ¦ 1 hour 30 minutes ¦ 5400 s ¦ 90分钟 ¦ 1小时30分钟
10 m/s ¦ 36 km/h ¦ 10 meters per second ¦ 10米/秒
2 nautical miles ¦ 2海里 ¦ 3704 m
60° ¦ 60 ° ¦ 60º ¦ 60˚ ¦ 60 ∘ ¦ 60^\circ ¦ 60^{\circ} ¦ 60^o ¦ 60^{o} ¦ 60\degree ¦ 60 deg ¦ 60 Degrees ¦ 60度 ¦ 六十度 ¦ sixty degrees ¦ 60{}^{\circ} ¦ 90° - 30° ¦ \frac{120^\circ}{2} ¦ 60^\circ\text{.}
60° ¦ π/3 ¦ \frac{\pi}{3} ¦ π/3 rad ¦ \frac{\pi}{3}\text{ radians} ¦ \frac13\pi ¦ \arccos(1/2) ¦ \tan^{-1}(\sqrt3) ¦ 60° (or π/3) ¦ π/3 = 60° ¦ 60° or π/3 ¦ 60° (π/3 radians)
60° ¦ ∠A = 60° ¦ m∠ABC = 60° ¦ m\angle 1 = 60 ¦ angle B = 60 ¦ Angle ABC is 60 degrees. ¦ θ = 60° ¦ \theta=60^\circ ¦ m \widehat{AB} = 60° ¦ The measure of ∠2 is 60°. ¦ ∠A=60度
22°30' ¦ 22°30′ ¦ 22° 30’ ¦ 22^\circ 30' ¦ 22^{\circ}30^{\prime} ¦ 22度30分 ¦ 22 degrees 30 minutes ¦ 22 degrees and 30 minutes ¦ 22.5° ¦ π/8 ¦ 22°30'0" ¦ 22½°
10°15'36" ¦ 10°15′36″ ¦ 10°15'36'' ¦ 10.26° ¦ 10度15分36秒
1/2 ¦ .5 ¦ ½ ¦ ¹⁄₂ ¦ 1⁄2 ¦ \frac12 ¦ \frac 1 2 ¦ \frac1{2} ¦ \tfrac{1}{2} ¦ {1 \over 2} ¦ 50% ¦ 50\% ¦ 50 percent ¦ 50％ ¦ 百分之五十 ¦ one half ¦ one-half ¦ 二分之一 ¦ 2^{-1} ¦ 2⁻¹ ¦ 1/2 or 0.5 ¦ 1/2 (0.5)
1/2 ¦ 1:2 ¦ 1 : 2 ¦ 1：2 ¦ 1∶2 ¦ 1比2 ¦ 3cm:6cm ¦ 50 cm : 1 m ¦ AB:CD = 1:2 ¦ \frac{AB}{CD} = \frac{1}{2} ¦ The ratio is 1:2 ¦ \sin 30^\circ ¦ cos(π/3) ¦ \sin A = \frac{1}{2} ¦ tan∠ABC = 0.5
1:√3:2 ¦ √3:3:2√3 ¦ \frac12 : \frac{\sqrt3}{2} : 1 ¦ a:b:c = 1:\sqrt{3}:2
-5/2 ¦ -2 1/2 ¦ -2½ ¦ −2.5 ¦ –2.5 ¦ - 2.5 ¦ -2\frac{1}{2} ¦ \frac{-5}{2} ¦ 5/-2 ¦ negative two point five ¦ 负2.5 ¦ -2又1/2
5/2 ¦ two and a half ¦ 2 and 1/2 ¦ five halves ¦ 5 over 2 ¦ 二点五
1/3 ¦ 0.\overline{3} ¦ 0.\dot{3} ¦ 0.(3) ¦ 0.333... ¦ 0.3333\ldots ¦ 33\frac{1}{3}\% ¦ 33 1/3%
1200 ¦ 1,200 ¦ 1{,}200 ¦ 1\,200 ¦ 1,\!200 ¦ 1 200 ¦ 1,200.00 ¦ 1.2e3 ¦ 1.2×10^3 ¦ 1.2 \times 10^{3} ¦ 1.2 x 10^3 ¦ 1.2·10³ ¦ one thousand two hundred ¦ 一千二百 ¦ 1.2 thousand ¦ \$1,200
2√3 ¦ 2 √ 3 ¦ 2√(3) ¦ 2\sqrt3 ¦ 2 \cdot \sqrt{3} ¦ 2×√3 ¦ 2sqrt3 ¦ 2 sqrt 3 ¦ 2*sqrt(3.0) ¦ √3*2 ¦ 6/√3 ¦ √2√6 ¦ 2 root 3 ¦ square root of 12 ¦ 2根号3 ¦ 2\tan 60° ¦ 12^0.5 ¦ 2√3 ≈ 3.46 ¦ 2√3 (≈ 3.46) ¦ 2√3 or approximately 3.46 ¦ AB = 2\sqrt{3} \approx 3.464 \text{ cm} ¦ 2√3 (approximately 3.5) ¦ 2√3 or 3.46 ¦ 2√3 ≈ 3
√3/2 ¦ \frac{\sqrt{3}}{2} ¦ \frac{\sqrt3}2 ¦ 1/2 √3 ¦ (1/2)√3 ¦ √(3/4) ¦ \sqrt{\frac34} ¦ 0.5√3 ¦ \sin 60^\circ
√2+1 ¦ 1+√2 ¦ 1/(√2-1) ¦ \sqrt{3+2\sqrt{2}} ¦ (√2+2)/√2
4π ¦ 4 pi ¦ 4pi ¦ 4*pi ¦ 4\pi ¦ π·4 ¦ π(2)^2 ¦ 2²π ¦ 4𝜋 ¦ 4 PI ¦ 4\pi\text{cm}^2 ¦ 4πcm² ¦ four pi
16-4π ¦ 4(4-π) ¦ (16 - 4\pi)\text{ cm}^2 ¦ -4π+16
10 ¦ \binom{5}{2} ¦ \lfloor 10.5 \rfloor ¦ 5!/12 ¦ \sum_{k=1}^{4} k
2 or 8 ¦ 8 or 2 ¦ 2或8 ¦ x = 2 or x = 8 ¦ x = 8 or 2 ¦ x_1 = 8, x_2 = 2 ¦ 5 ± 3 ¦ 5\pm3 ¦ \{8, 2\} ¦ 2 \text{ or } 8 ¦ 2 cm or 8 cm ¦ \boxed{2} or \boxed{8} ¦ either 2 or 8 ¦ 8, 2
2 or 8 cm ¦ 80 mm or 20 mm
(3, -4) ¦ (3,−4) ¦ （3，-4） ¦ P(3, -4) ¦ P = (3, -4) ¦ (6/2, -4.0) ¦ x = 3, y = -4 ¦ y = -4, x = 3 ¦ x = 3 and y = -4 ¦ (x, y) = (3, -4)
(100, 200) ¦ (100,200)
x ≥ √2 ¦ x \geq \sqrt{2} ¦ √2 <= x ¦ [\sqrt2, \infty) ¦ [√2, +∞) ¦ x \in [\sqrt{2}, \infty)
1 < x ≤ 3 ¦ (1, 3] ¦ 3 \ge x > 1
x<1 or x>3 ¦ (-\infty, 1) \cup (3, \infty)
y = 2x + 1 ¦ y=1+2x ¦ 2x - y + 1 = 0 ¦ 2y = 4x + 2
(x+1)^2 ¦ x²+2x+1 ¦ (x+1)(1+x)
180° - 2α ¦ 180^\circ - 2\alpha ¦ 2(90° - α)
a(b+c) ¦ a (b + c)
πr^2h ¦ h\pi r^2
B ¦ (B) ¦ B. ¦ B) ¦ b ¦ Option B ¦ \text{(B)} ¦ **B** ¦ \boxed{B} ¦ 选B ¦ The correct option is B. ¦ (B) 40° ¦ B. 40°
A D and B E ¦ BE and AD ¦ \overline{DA} \text{ and } \overline{EB}
∠ABC ¦ \angle CBA ¦ angle ABC
△ABC ¦ \triangle BCA ¦ triangle ABC
AB = 2CD ¦ CD = BA/2
AB ∥ CD ¦ CD \parallel AB ¦ AB // CD ¦ AB is parallel to CD
\angle 3 \cong \angle Z ¦ ∠Z ≅ ∠3
angles 2,3, 6, and 7 ¦ ∠2, ∠3, ∠6 and ∠7
right triangle ¦ Right Triangle. ¦ a right triangle ¦ \text{right triangle} ¦ RIGHT TRIANGLE ¦ It is a right triangle.
no ¦ No. ¦ NO ¦ False
等腰三角形 ¦ 等腰三角形。
\begin{pmatrix}1\\2\end{pmatrix} ¦ \begin{bmatrix} 1 \\ \sqrt{4} \end{bmatrix}
""")

APART = table(r"""
2 ¦ 3 ¦ 23 ¦ 2√3 ¦ 3√2 ¦ √23 ¦ 2+√3 ¦ 2π ¦ 2x ¦ 2² ¦ 22 ¦ 2³ ¦ 2½ ¦ 21/2 ¦ -2 ¦ ±2 ¦ 2 or 3 ¦ (2, 3) ¦ x > 2 ¦ x ≥ 2 ¦ 2:3 ¦ 2 million ¦ banana
5 m ¦ 5 cm ¦ 5 mm ¦ 5 km ¦ 5 mi ¦ 5 min ¦ 5 m² ¦ 5 m³ ¦ 5 cm² ¦ 5° ¦ 5 rad ¦ 5 s ¦ 5 m/s ¦ 5 kg ¦ 5海里 ¦ 5分米
5 square units ¦ 5 units ¦ 5 cubic units
π/3 ¦ 60 ¦ π/6 ¦ 1/3 ¦ 3/π
π/3 ¦ 30° ¦ 1°
1/2^99 ¦ 1/2^98 ¦ 0 ¦ 1e-30
10000000000000000001 ¦ 10000000000000000000
√2 ¦ 1.41421356237309504880168872420969807856967187537694 ¦ ∛2 ¦ 99/70
√2+1 ¦ √(2+1) ¦ √2-1 ¦ √3h
-2^2 ¦ (-2)^2
2^3^2 ¦ (2^3)^2
1:2:3 ¦ 3:2:1 ¦ 1:2 ¦ 1/6 ¦ 1:2:3:4 ¦ (1, 2, 3)
0:1:2 ¦ 0:1:3 ¦ 1:0:2
(1, 3) ¦ [1, 3] ¦ [1, 3) ¦ (3, 1) ¦ 1 or 3 ¦ (1, 3, 0)
x = 1, y = 2 ¦ x = 2, y = 1
AB = 3 and CD = 4 ¦ AB = 4 and CD = 3
30°, 30° and 120° ¦ 30°, 120° and 120° ¦ 30° and 120°
2 or 8 cm ¦ 2 m or 8 cm
1,200 ¦ 1.2 ¦ 1, 200 ¦ 200
y = 2x + 1 ¦ y = 2x - 1 ¦ x + y = 1
\sin 20° ¦ \cos 20° ¦ 20
A ¦ B ¦ (C) ¦ A or B
AB ∥ CD ¦ AB ⊥ CD ¦ AC ∥ BD
parallel ¦ not parallel ¦ perpendicular
三角形 ¦ 四边形 ¦ 3 ¦ 4
105 ¦ 一百五十 ¦ 十五
""")

UNREADABLE = table(r"""
 ¦ . ¦ ? ¦ $$ ¦ \boxed{} ¦ ° ¦ 1/0 ¦ 0:0 ¦ 2 + ¦ (3 ¦ \frac{1}{ ¦ √ ¦ 2 3 ¦ 0{3}{5} ¦ tan 90° ¦ 3.14159...
not 5 ¦ The answer is not 5 ¦ half of AB is 5 ¦ If AB is 5 ¦ 5? ¦ 2 + 2 = 5 ¦ 2√3 ≈ 7.1
1/2π ¦ 3/2√3 ¦ 2\frac{5}{3} ¦ sin 30 ¦ log 100 ¦ π/3 + 30° ¦ 60°/30° ¦ 5'3"
cannot be determined ¦ Cannot be determined from the figure. ¦ It can’t be determined ¦ Not enough information ¦ unknown ¦ N/A ¦ I don't know ¦ 无法确定 ¦ \text{Insufficient data} ¦ undetermined ¦ ∠1 is unknown ¦ Angle 2 cannot be determined ¦ None
__import__('os').getcwd() ¦ �L ¦ <think>5</think> ¦ <think>so \boxed{5} ¦ <answer>14 ¦ <answer></answer>
""")


@pytest.mark.parametrize("spellings", SAME, ids=lambda row: row[0])
def test_spellings_of_one_answer_are_equal(spellings):
    first, *others = spellings
    verdicts = {other: (compare(first, other), compare(other, first)) for other in others}
    assert {
        other: both[0].reason for other, both in verdicts.items() if any(c.verdict != "equal" for c in both)
    } == {}


@pytest.mark.parametrize("answers", APART, ids=lambda row: row[0])
def test_different_answers_differ(answers):
    verdicts = {(a, b): compare(a, b) for a, b in itertools.permutations(answers, 2)}
    assert {pair: c.reason for pair, c in verdicts.items() if c.verdict is not Verdict.DIFFERENT} == {}


@pytest.mark.parametrize("texts", UNREADABLE, ids=lambda row: row[1])
def test_what_cannot_be_read_whole_equals_nothing(texts):
    assert [text for text in texts if not why_unreadable(text) or equivalent(text, text)] == []


@pytest.mark.parametrize(
    "text",
    table("at least 5 ¦ between 3 and 5 ¦ 5 or more ¦ five bananas ¦ 5 or so ¦ 5 cm m ¦ 5N3 ¦ 5.0.1")[0],
)
def test_text_around_a_number_is_not_that_number(text):
    assert equivalent(text, text)
    assert not equivalent(text, "5", rounding=True)


@pytest.mark.parametrize(
    ("a", "b"),
    table("""
    3, 4 ¦ 4, 3
    2 ¦ 2%
    1 to 2 ¦ 1/2
    x = 2 ¦ y = 2
    B ¦ 40°
    3 and 4, respectively ¦ 4 and 3, respectively
    3,14 ¦ 3.14
    ∠B ¦ ∠ABC
    AB = AC ¦ BC = AC
    2r = 10 ¦ 5
    isosceles ¦ isosceles triangle
    5' ¦ 5 ft
    0°C ¦ 32°F
    △ABC ≅ △DEF ¦ △BCA ≅ △EFD
    """),
)
def test_doubt_is_not_a_difference(a, b):
    assert compare(a, b).verdict is compare(b, a).verdict is Verdict.UNDECIDED


@pytest.mark.parametrize(
    ("value", "decimal", "matches"),
    [
        ("2√3", "3.5", True),
        ("2√3", "3.4", False),
        ("2√3", "3.460", False),
        ("-2√3", "-3.46", True),
        ("-2√3", "3.46", False),
        ("9/4", "2.3", True),
        ("9/4", "2.2", False),
        ("1/3", "0.3", False),
        ("1/3", "0.33", True),
        ("1/30", "0.03", False),
        ("1/3", "33.3%", True),
        ("1/3", "33%", False),
        ("1:3", "0.333", True),
        ("2√3 m", "346.4 cm", True),
        ("2√3 m", "3.46 cm", False),
        ("60°", "1.05 rad", True),
        ("1 rad", "57.3°", True),
        ("10 sin 20°", "3.42", True),
        ("3.464", "3.46", True),
        ("4/3", "1.3333333333333333", True),
        ("2/3", "0.6666666666666666", True),
        ("2√3", "3.4641016151377544", True),
        ("2√3", "3.4641016151387544", False),
        ("(√2, √3)", "(1.41, 1.73)", True),
        ("2√3", "x ≈ 3.46 cm", True),
    ],
)
def test_rounding_has_a_verdict_of_its_own(value, decimal, matches):
    expected = Verdict.ROUNDED if matches else Verdict.DIFFERENT
    assert compare(value, decimal, rounding=True).verdict is expected
    assert compare(decimal, value, rounding=True).verdict is expected
    assert not equivalent(value, decimal)
